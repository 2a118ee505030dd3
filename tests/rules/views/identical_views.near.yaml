source: {type: image_folder, path: ../../../sample_data/shapes}
transforms: [decode, views: {transforms: [random_resized_crop: 32]}]
