source: {type: manifest, path: ../../../sample_data/scenes/scenes.csv, path_column: photo}
transforms: [decode]
