# The earliest visits train, and the latest test.
source:
  type: jsonl
  path: ../sample_data/visits/visits.jsonl
split: {train: 0.7, validation: 0.15, test: 0.15, order_by: day}
transforms:
  - categorize: {fields: [ward], one_hot: true}
  - shuffle
  - batch: 16
