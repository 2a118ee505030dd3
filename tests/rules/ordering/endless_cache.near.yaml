source: {type: csv, path: ../../../sample_data/penguins/penguins.csv}
transforms: [repeat, take: 500, cache]
