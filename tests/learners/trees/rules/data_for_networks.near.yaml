source: {type: csv, path: ../../../../sample_data/penguins/penguins.csv}
split: {train: 0.8, validation: 0.2}
train:
  target: species
  model: trees
  class_weight: balanced
