# Trains bundled-medium from random weights, on a GPU. docs/model-card.md has the results.
# Pass its teacher as distill.teacher.
extends: long.yaml
model: separable-350k
schedule:
  epochs: 470
