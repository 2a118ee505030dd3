source: {type: csv, path: ../../../sample_data/penguins/penguins.csv}
transforms: [shuffle, batch: 8, shuffle]
