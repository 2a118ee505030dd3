# One penguin in five is a Chinstrap. Training sees as many of them as of the rest, and validation sets the threshold.
source: {type: csv, path: ../sample_data/penguins/penguins.csv}
split: {train: 0.75, validation: 0.25, stratify: species}
transforms:
  - map:
      fields: {is_chinstrap: species == 'Chinstrap'}
  - drop: species
  - balance: is_chinstrap
  - batch: 16
train:
  target: is_chinstrap
  metrics: [f1, pr_auc]
  threshold: auto
