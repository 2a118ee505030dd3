source: {type: csv, path: ../../../sample_data/penguins/penguins.csv}
split: {train: 0.7, test: 0.3}
transforms: [categorize: year]
train: {target: species, features: [year, island]}
