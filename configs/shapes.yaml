# The quick start: a folder with one folder of images per class.
source:
  type: image_folder
  path: ../sample_data/shapes
split: {train: 0.8, validation: 0.2, stratify: label}
transforms:
  - decode
  - resize: 32
  - random_flip
  - rescale
  - shuffle
  - batch: 16
train:
  target: label
  epochs: 8
