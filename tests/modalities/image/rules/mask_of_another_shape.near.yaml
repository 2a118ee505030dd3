source: {type: files, path: ../../../../sample_data/scenes/photos/0.jpg, beside: {mask: ../../boards/masks/0.png}}
transforms: [decode, decode: {format: mask, field: mask}, resize: 32]
