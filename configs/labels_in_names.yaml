# Files such as 7_square.jpg.
source:
  type: files
  path: ../sample_data/named/*.jpg
  label_from_filename: '^\d+_(.+)$'
transforms:
  - decode
  - categorize: [label]
  - shuffle
  - batch: 4
