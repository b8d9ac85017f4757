# Fine-tunes pretrained weights: pass --data, and --weights unless you start from the bundled model.
# Every run that starts from weights takes its defaults from this file.
weights: bundled
augment:
  crop: 320
  zoom: [0.6, 1.4]
  mosaic: 0.3
  hsv: [0.015, 0.4, 0.3]
loss:
  objectness: 1.0
  classes: 2.0  # A higher weight lowers the objectness of the faces of a new class.
  landmarks: 0.1
optimizer:
  rate: 0.002
  class_rate: 0.06
  muon_rate: 0.004
  momentum: 0.9
schedule:
  epochs: 30
  warmup_steps: 20
  cool_from: null
  hold: 0.2
