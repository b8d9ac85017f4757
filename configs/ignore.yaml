# The classic ignore rules: class -2 and faces below 20x20 pixels are ignore regions, anchors are
# ignored by IoA only, and ignore takes precedence over positive. See docs/ignore-class.md.
extends: widerface.yaml
ignore:
  classes: [-2]
  min_size: 20
  threshold: 0.5
  matched: false
  wins: true
