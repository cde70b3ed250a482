# FGVC-Aircraft by the protocol of Himabindu and Kumar (2021), except that it stops early on the
# validation loss, where the paper watches the test loss.
model: streamlined_resnet50.tv_in1k
model_kwargs: {gate: paper}
pretrained: true
device_modules: [timm_sattn]
val_split: val

img_size: 190
crop_pct: 1.0
crop_mode: squash
interpolation: bicubic

epochs: 200
batch_size: 128
opt: adam
lr: 0.0001
weight_decay: 0.0
sched: none
smoothing: 0.0
eval_metric: loss
sched_on_updates: true

no_aug: true
train_interpolation: bicubic

channels_last: true
amp: false

sattn:
  patience: 12
  head: random
