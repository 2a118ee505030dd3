source: {type: csv, path: ../../../sample_data/penguins/penguins.csv}
transforms: [batch: 8, shuffle]
