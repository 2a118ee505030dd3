source: {type: image_folder, path: ../../../sample_data/shapes}
transforms: [shuffle, shuffle: 16, batch: 16]
