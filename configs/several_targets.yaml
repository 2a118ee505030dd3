# A class and a number from one model.
source: {type: csv, path: ../sample_data/penguins/penguins.csv}
split: {train: 0.75, validation: 0.25, stratify: species}
transforms:
  - filter: not isnan(body_mass_g)
train:
  target:
    species: {metrics: [f1]}
    body_mass_g: {loss: huber, loss_weight: 2}
  epochs: 40
