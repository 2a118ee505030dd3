source: {type: image_folder, path: ../../../../sample_data/shapes}
train: {target: label, model: {type: application, name: MobileNetV2}}
transforms: [decode, resize: 96, rescale]
