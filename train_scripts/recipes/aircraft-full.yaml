# FGVC-Aircraft on a GPU. As in the literature, it trains on train plus val and keeps the last epoch.
model: streamlined_resnet50
pretrained: true
device_modules: [timm_sattn]
val_split: val

input_size: [3, 288, 448]
crop_pct: 1.0
crop_mode: center
interpolation: bicubic

epochs: 24
batch_size: 32
opt: adamw
lr: 0.003
weight_decay: 0.05
sched: cosine
warmup_epochs: 2
sched_on_updates: true

scale: [0.5, 1.0]
ratio: [1.125, 2.0]
hflip: 0.5
color_jitter: 0.2
train_interpolation: bicubic

channels_last: true
amp: true
amp_dtype: bfloat16

sattn:
  train_on_val: true
  head: random
