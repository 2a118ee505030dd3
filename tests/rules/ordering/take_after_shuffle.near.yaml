source: {type: csv, path: ../../../sample_data/penguins/penguins.csv}
transforms: [skip: 300, shuffle, repeat, take: 20]
