# Trains on tiles of images that are too large to take whole. `pipe predict` joins the tiles into one mask again.
source:
  type: files
  path: ../sample_data/boards/images
  beside: {mask: "../masks/{stem}.png"}
split: {train: 0.75, validation: 0.25}
transforms:
  - decode
  - decode: {format: mask, field: mask}
  - tile: {size: 32, stride: 24}
  - random_flip
  - shuffle
  - batch: 16
train:
  target: mask
  classes: [ground, circle, square, triangle]
  model: {type: unet, filters: [8, 16]}
  epochs: 10
