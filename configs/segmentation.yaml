# A class for each pixel. The mask follows its image through the crop and the flip.
source:
  type: files
  path: ../sample_data/boards/images
  beside: {mask: "../masks/{stem}.png"}
split: {train: 0.75, validation: 0.25}
transforms:
  - decode
  - decode: {format: mask, field: mask}
  - random_resized_crop: {size: [48, 64], scale: [0.6, 1]}
  - resize: {size: [48, 64], splits: [eval]}
  - random_flip
  - shuffle
  - batch: 8
train:
  target: mask
  classes: [ground, circle, square, triangle]
  model: {type: unet, filters: [8, 16]}
  epochs: 15
