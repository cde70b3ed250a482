model: streamlined_resnet50
pretrained: false
model_kwargs:
  layers: [1, 1, 1, 1]
  channels: [2, 2, 2, 2]
drop: 0.0
input_size: [3, 32, 32]
crop_pct: 1.0
interpolation: bicubic
epochs: 8
batch_size: 8
opt: adamw
lr: 0.01
momentum: 0.9
weight_decay: 0.05
sched: cosine
warmup_epochs: 0.8
warmup_lr: 1.0e-05
min_lr: 0.0
smoothing: 0.1
eval_metric: top1
seed: 42
no_aug: false
scale: [0.6, 1.0]
ratio: [0.75, 1.333]
train_interpolation: bicubic
hflip: 0.0
vflip: 0.0
color_jitter: 0.0
reprob: 0.0
recount: 1
mixup: 0.0
cutmix: 0.0
mixup_prob: 1.0
amp: false
channels_last: true
torchcompile: ''
grad_checkpointing: false
device_modules: [timm_sattn]
val_split: val
sched_on_updates: true
sattn: {keep: best, train_on_val: false, freeze: 0}
