# One field for each array of an .npz file.
source:
  type: numpy
  path: ../sample_data/records/shapes.npz
transforms:
  - normalize: [image]
  - shuffle
  - batch: 16
