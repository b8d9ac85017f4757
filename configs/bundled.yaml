# The last training stage of the bundled model, with close-ups, rotation and color augmentation.
# docs/model-card.md has the commands and the results.
extends: widerface.yaml
model: yolov5n-0.5
augment:
  crop: {0: 320, 9000: 448}
  zoom: [0.4, 1.8]
  close_up: 0.12
  mosaic: 0.6
  degrees: 40
  rotate: 0.25
  hsv: [0.015, 0.4, 0.3]
  photometric:
    - {name: ToGray, p: 0.04}
loss:
  objectness: 2.5
  landmarks: 0.25
optimizer:
  rate: 0.004
  muon_rate: 0.011
  momentum: 0.92
schedule:
  minutes: 150
  warmup_steps: 100
  cool_from: null
  hold: 0.3
train:
  ema: 0.999
