# Regression of a vector: the x and y of the shapes' centre. A flip would move the shapes, but not these numbers.
extends: tags.yaml
transforms:
  - drop: tags
  - decode: {field: photo, root: ../sample_data/boards}
  - resize: [24, 32]
  - shuffle
  - batch: 8
train:
  target: centre
  threshold: null
