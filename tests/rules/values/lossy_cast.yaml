source: {type: csv, path: ../../../sample_data/penguins/penguins.csv}
transforms: [cast: {fields: {year: uint8}}]
