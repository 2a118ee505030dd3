source: {type: files, path: ../../../../sample_data/named/0_circle.jpg, beside: {mask: ../boards/masks/0.png}}
transforms: [decode, decode: {format: mask, field: mask}, resize: 32]
