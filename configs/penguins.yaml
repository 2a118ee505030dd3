# A table. Its features are filled, normalised and categorised, with values fitted on train.
source:
  type: csv
  path: ../sample_data/penguins/penguins.csv
split: {train: 0.75, validation: 0.25, stratify: species}
transforms:
  - shuffle
  - batch: 16
train:
  target: species
  epochs: 20
