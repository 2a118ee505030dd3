source: {type: csv, path: ../../../sample_data/penguins/penguins.csv}
train: {target: species, loss: mse, metrics: [binary_accuracy]}
