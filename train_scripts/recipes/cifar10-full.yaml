# CIFAR-10 on a GPU.
model: streamlined_resnet50
pretrained: true
device_modules: [timm_sattn]
val_split: val

img_size: 160
crop_pct: 1.0
crop_mode: center
interpolation: bicubic

epochs: 6
batch_size: 192
opt: adamw
lr: 0.003
weight_decay: 0.05
sched: cosine
warmup_epochs: 0.5
sched_on_updates: true

scale: [0.5, 1.0]
ratio: [0.75, 1.333]
hflip: 0.5
color_jitter: 0.0
reprob: 0.25
train_interpolation: bicubic

channels_last: true
amp: true
amp_dtype: bfloat16
torchcompile: inductor

sattn:
  head: random
