# FGVC-Aircraft in minutes on a CPU. Aircraft are wide, and so is the input.
model: streamlined_resnet50
pretrained: true
device_modules: [timm_sattn]
val_split: val

input_size: [3, 128, 192]
crop_pct: 1.0
crop_mode: center
interpolation: bicubic

epochs: 10
batch_size: 16
opt: adamw
lr: 0.002
weight_decay: 0.05
sched: cosine
warmup_epochs: 1
sched_on_updates: true

scale: [0.6, 1.0]
ratio: [1.125, 2.0]
hflip: 0.5
color_jitter: 0.0
train_interpolation: bicubic

channels_last: true

sattn:
  freeze: 2
  head: random
