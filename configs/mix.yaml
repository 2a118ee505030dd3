# Two sets of images, in shares of three to one. `pipe count` shows how many passes over each an epoch makes.
source:
  type: mix
  parts:
    shapes:
      source: {type: image_folder, path: ../sample_data/shapes}
      weight: 3
      transforms: [decode, resize: 32]
    # The circles again, with an augmentation of their own. A file is in the same split in both parts.
    circles:
      source: {type: files, path: ../sample_data/shapes/circle, constants: {label: circle}}
      weight: 1
      transforms: [decode, resize: 32, random_rotate: 180]
split: {train: 0.8, validation: 0.2, stratify: label}
transforms:
  - random_flip
  - rescale
  - shuffle
  - batch: 16
train:
  target: label
  epochs: 8
