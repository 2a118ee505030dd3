source: {type: image_folder, path: ../../../../sample_data/shapes}
split: {train: 0.8, validation: 0.2}
transforms: [decode, resize: 32, channels_first]
train: {target: label}
