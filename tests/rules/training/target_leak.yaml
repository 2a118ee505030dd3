source: {type: csv, path: ../../../sample_data/penguins/penguins.csv}
transforms: [map: {fields: {heavy: body_mass_g > 4000}}]
train: {target: heavy}
