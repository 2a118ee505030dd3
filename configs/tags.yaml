# Several tags for each image. A list of text needs no `task`.
source:
  type: jsonl
  path: ../sample_data/boards/boards.jsonl
split: {train: 0.75, validation: 0.25}
transforms:
  - decode: {field: photo, root: ../sample_data/boards}
  - resize: [24, 32]
  - random_flip: both
  - shuffle
  - batch: 8
train:
  target: tags
  threshold: auto
  epochs: 25
