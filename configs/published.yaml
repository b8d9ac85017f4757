# The training configuration of the YOLO5Face paper, designed for a long run on a GPU.
data:
  dataset: ../data/widerface.yaml
  image_size: 800
augment:
  crop: null
  placement: centre
  mosaic: 0.5
  crowd_bias: 0
  zoom: [0.5, 1.5]
  translate: 0.1
  degrees: 0
  rotate: 1
  shear: 0.5
  mirror: 0.5
  hsv: [0.015, 0.7, 0.4]
  photometric: []
ignore:
  min_size: 0
  min_visible: 0.5
loss:
  box: 0.05
  objectness: 1.0
  classes: 0.5
  landmarks: 0.005
  landmark_loss: wing
  anchor_ratio: 4
optimizer:
  kind: sgd
  rate: 0.01
  class_rate: null
  momentum: 0.937
  weight_decay: 0.0005
  clip: null
schedule:
  epochs: 250
  warmup_epochs: 3
  warmup_steps: 1000
  warmup_momentum: 0.8
  warmup_bias_rate: 0.1
  cool_from: null
  decay: cosine
  hold: 0
  final_rate: 0.2
train:
  batch_size: 16
  accumulate_to: 64
  ema: 0.9999
  objectness_prior: null
val:
  image_size: 640
