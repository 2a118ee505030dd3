source: {type: image_folder, path: ../../../sample_data/shapes}
transforms: [shuffle: 16, batch: 16]
