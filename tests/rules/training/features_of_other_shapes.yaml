source: {type: image_folder, path: ../../../sample_data/shapes}
split: {train: 0.8, validation: 0.2}
train: {target: label}
transforms: [decode, resize: 32, random_crop: 24]
