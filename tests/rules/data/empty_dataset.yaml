source: {type: csv, path: ../../../sample_data/penguins/penguins.csv}
transforms: [batch: {size: 345, drop_remainder: true}]
