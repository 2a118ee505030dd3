source: {type: image_folder, path: ../../../sample_data/shapes}
transforms: [decode, resize: 64]
train:
  target: label
  model: cnn
