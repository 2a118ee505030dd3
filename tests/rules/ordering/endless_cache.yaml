source: {type: csv, path: ../../../sample_data/penguins/penguins.csv}
transforms: [repeat, cache]
