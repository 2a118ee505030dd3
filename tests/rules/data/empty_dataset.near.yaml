source: {type: csv, path: ../../../sample_data/penguins/penguins.csv}
transforms: [batch: {size: 344, drop_remainder: true}]
