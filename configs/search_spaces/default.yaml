# The default search space of `yoloface tune`. docs/tuning.md describes the format.
# `factor` ranges are centered on the base config, so they suit new models and fine-tuning alike.
optimizer.rate: {factor: 4}
optimizer.muon_rate: {factor: 4}
optimizer.momentum: {low: 0.8, high: 0.95}
optimizer.weight_decay: {factor: 5}
loss.box: {factor: 6}
loss.objectness: {factor: 3}
loss.landmarks: {factor: 3}
augment.mosaic: {low: 0.0, high: 1.0}
