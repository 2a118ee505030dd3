source: {type: csv, path: ../../../sample_data/penguins/penguins.csv}
train: {target: species, early_stopping: 2}
split: {train: 0.8, validation: 0.2}
