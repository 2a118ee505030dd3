source: {type: csv, path: ../../../sample_data/penguins/penguins.csv}
transforms: [prefetch, batch: 8]
