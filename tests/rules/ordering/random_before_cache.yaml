source: {type: image_folder, path: ../../../sample_data/shapes}
transforms: [decode, random_flip, cache]
