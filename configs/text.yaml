# Free text beside a number. Listed under `features`, it is tokenised without being asked.
source:
  type: csv
  path: ../sample_data/reviews/reviews.csv
split: {train: 0.8, validation: 0.2, stratify: verdict}
train:
  target: verdict
  features: [text, price]
  epochs: 10
