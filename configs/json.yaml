# A web service's answer: the records sit inside a wrapper, and `minutes` has its numbers in quotes.
source:
  type: json
  path: ../sample_data/answers/visits.json
  records: result.visits
  columns: {minutes: float32}
transforms:
  - categorize: {fields: [ward], one_hot: true}
  - shuffle
  - batch: 16
