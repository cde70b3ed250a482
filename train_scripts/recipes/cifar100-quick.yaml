# CIFAR-100 in minutes on a CPU.
model: streamlined_resnet50
pretrained: true
device_modules: [timm_sattn]
val_split: val

img_size: 64
crop_pct: 1.0
crop_mode: center
interpolation: bicubic

epochs: 2
batch_size: 128
opt: adamw
lr: 0.002
weight_decay: 0.05
sched: cosine
warmup_epochs: 0.2
sched_on_updates: true

scale: [0.8, 1.0]
ratio: [0.75, 1.333]
hflip: 0.5
color_jitter: 0.0
train_interpolation: bicubic

channels_last: true

sattn:
  freeze: 3
  head: random
