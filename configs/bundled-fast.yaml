# Trains bundled-fast from random weights, on a GPU. docs/model-card.md has the results.
extends: long.yaml
model: separable-150k
loss:
  landmarks: 0.25
schedule:
  epochs: 470
