"""One module per label format. `yoloface.labels.readers` selects among them."""
