source: {type: csv, path: ../../../sample_data/penguins/penguins.csv}
train: {target: species, early_stopping: 2}
