source: {type: csv, path: ../../../sample_data/penguins/penguins.csv}
train: {target: species, model: {type: application, name: MobileNetV2}}
