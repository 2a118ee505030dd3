source: {type: image_folder, path: ../../../../sample_data/shapes}
transforms: [decode, resize: 32, mosaic]
train: {target: label}
