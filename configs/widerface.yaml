# WIDER FACE with the default settings. data/README.md describes how to get the data.
data:
  dataset: ../data/widerface.yaml
ignore:
  min_size: 5  # Downscaling leaves the smallest labeled faces without usable pixels.
