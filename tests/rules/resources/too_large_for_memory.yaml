source: {type: image_folder, path: ../../../sample_data/shapes}
transforms: [decode, resize: 16000, rescale, shuffle: 360]
