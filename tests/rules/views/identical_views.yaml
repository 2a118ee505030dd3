source: {type: image_folder, path: ../../../sample_data/shapes}
transforms: [decode, views: {transforms: [resize: 32]}]
