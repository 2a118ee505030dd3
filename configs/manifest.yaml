# A CSV that lists photos and their masks. A mask follows its photo's crop and flip.
source:
  type: manifest
  path: ../sample_data/scenes/scenes.csv
  path_column: [photo, mask]
transforms:
  - decode: {field: photo}
  - decode: {field: mask, into: mask, channels: 1}
  - random_resized_crop: {size: 32, scale: [0.5, 1], masks: [mask]}
  - random_flip: {masks: [mask]}
  - resize: {size: 32, masks: [mask], splits: [eval]}
  - rescale
  - shuffle
  - batch: 8
