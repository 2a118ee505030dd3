# The data of the three training programs. Train has 279 images, so its last batch has 23, which two ranks cannot halve.
source:
  type: image_folder
  path: ../sample_data/shapes
split: {train: 0.775, validation: 0.225, stratify: label}
transforms:
  - decode
  - resize: 32
  - random_flip
  - rescale
  - channels_first
  - shuffle
  - batch: 32
train:
  target: label
