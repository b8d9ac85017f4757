# A two-minute run on generated synthetic faces. It needs no download.
model: yolov5n-0.5
data:
  dataset: drawn
  image_size: 256
augment:
  crop: 128
  zoom: [0.7, 1.3]
  mosaic: 0
  photometric:
    - {name: RandomBrightnessContrast, p: 0.3}
schedule:
  minutes: 2
