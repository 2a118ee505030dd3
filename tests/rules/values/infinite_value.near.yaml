source: {type: csv, path: ../../../sample_data/penguins/penguins.csv}
transforms: [map: {fields: {rate: body_mass_g / (year - 2007)}}]
train: {target: species, features: [island]}
