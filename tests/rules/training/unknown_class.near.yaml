source: {type: csv, path: ../../../sample_data/penguins/penguins.csv}
train: {target: species, class_weight: {Gentoo: 2}}
