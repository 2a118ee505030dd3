source: {type: image_folder, path: ../../../sample_data/shapes}
transforms: [shuffle, decode, cache, random_flip, shuffle]
