source: {type: csv, path: ../../../sample_data/penguins/penguins.csv}
train: {target: body_mass_g}
