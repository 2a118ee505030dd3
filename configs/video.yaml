# Class folders of videos, in which a shape moves left or right. It needs the `video` extra.
source:
  type: video_folder
  path: ../sample_data/moves
split: {train: 0.75, validation: 0.25, stratify: label}
transforms:
  - decode: {format: video, frames: 4, every: 2}
  - resize: 32
  # A horizontal flip would swap the classes.
  - random_flip: vertical
  - random_color
  - rescale
  - shuffle
  - batch: 6
train:
  target: label
  epochs: 40
