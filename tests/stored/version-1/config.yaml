version: 1
model:
  nc: 1
  landmarks: 5
  depth_multiple: 1.0
  width_multiple: 1.0
  activation: silu
  anchors:
  - [12.0, 15.0, 24.0, 30.0]
  - [48.0, 60.0, 80.0, 100.0]
  backbone:
  - - -1
    - 1
    - Conv
    - [8, 3, 2]
  - - -1
    - 1
    - Conv
    - [16, 3, 2]
  - - -1
    - 1
    - ShuffleV2Block
    - [32, 2]
  - - -1
    - 1
    - Separable
    - [32, 3, 2]
  head:
  - - [2, 3]
    - 1
    - Detect
    - [nc, anchors]
weights: null
data: {dataset: data/drawn.yaml, image_size: 256, cache_gb: 4.0, workers: null}
augment:
  crop: {0: 128}
  placement: crop
  face_focus: 0.9
  close_up: 0.05
  translate: 0.1
  zoom: [0.7, 1.3]
  degrees: 0.0
  rotate: 1.0
  shear: 0.0
  mirror: 0.5
  mosaic: 0.0
  crowd_bias: 0.25
  hsv: [0.0, 0.0, 0.0]
  photometric:
  - {name: RandomBrightnessContrast, p: 0.3}
ignore:
  classes: []
  min_size: 0.0
  min_visible: 0.5
  threshold: 0.5
  matched: true
  wins: false
loss: {box: 0.05, objectness: 3.0, classes: 0.5, landmarks: 0.25, landmark_loss: relative,
  objectness_positive: 1.0, class_positive: 1.0, anchor_ratio: 4.0}
optimizer: {kind: muon, rate: 0.015, muon_rate: 0.035, momentum: 0.85, weight_decay: 0.02,
  clip: null}
schedule: {epochs: 200, minutes: null, warmup_steps: 50, warmup_epochs: 0.0, warmup_momentum: 0.8,
  warmup_bias_rate: 0.0, cool_from: 1000, decay: linear, hold: 0.5, final_rate: 0.0}
train: {batch_size: 16, accumulate_to: 0, ema: 0.998, objectness_prior: 0.01, freeze: none,
  sync_batch_norm: false, precision: auto, cuda_graph: false, device: auto,
  seed: 0}
val: {image_size: null, min_size: 0.0, every: 200}
