# Hundreds of epochs on a GPU, with stronger augmentation and weight decay.
# docs/benchmarks.md has its results.
extends: widerface.yaml
augment:
  crop: 416
  zoom: [0.45, 2.2]
  close_up: 0.12
  mosaic: 0.5
  degrees: 40
  rotate: 0.2
  occlusion: 0.12
  hsv: [0.02, 0.5, 0.45]
  photometric:
    - {name: ToGray, p: 0.05}
    - {name: RandomGamma, gamma_limit: [60, 170], p: 0.25}
    - {name: GaussianBlur, sigma_limit: [0.4, 1.1], p: 0.04}
loss:
  box: 0.15
  objectness: 3.0
  landmarks: 0.35
optimizer:
  rate: 0.005
  muon_rate: 0.012
  momentum: 0.92
  weight_decay: 0.03
schedule:
  epochs: 400
  warmup_steps: 200
  cool_from: null
  hold: 0.15
train:
  batch_size: 64
  ema: 0.999
