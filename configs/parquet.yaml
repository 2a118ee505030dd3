# All visits of one patient stay in one split, so validation shows how new patients would fare.
source:
  type: parquet
  path: ../sample_data/visits/visits.parquet
split: {train: 0.8, validation: 0.2, group: patient}
transforms:
  - shuffle
  - batch: 16
train:
  target: minutes
  features: [age, ward]
  model: linear
