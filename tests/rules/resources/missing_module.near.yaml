source: {type: csv, path: ../../../sample_data/penguins/penguins.csv}
transforms: [map: {function: 'signal_reader:read', folder: ../../../configs}]
