# Images and labels in two binary files, laid out as MNIST's are.
source:
  type: zip
  sources:
    - type: fixed_length
      path: ../sample_data/records/images.bin.gz
      header_bytes: 8
      fields: {image: {dtype: uint8, shape: [16, 16, 1]}}
    - type: fixed_length
      path: ../sample_data/records/labels.bin
      fields: {label: uint8}
split: {train: 0.8, validation: 0.2, stratify: label}
transforms:
  - rescale
  - shuffle
  - batch: 16
train:
  target: label
  task: classification
