source: {type: csv, path: ../../../sample_data/penguins/penguins.csv}
transforms: [map: {function: 'nowhere:tidy'}]
