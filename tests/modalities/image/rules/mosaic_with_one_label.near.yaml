source: {type: files, path: ../../../../sample_data/boards/images, constants: {width: 1.5}, beside: {mask: "../masks/{stem}.png"}}
transforms: [decode, decode: {format: mask, field: mask}, resize: 32, mosaic]
train: {target: mask, classes: [ground, circle, square, triangle]}
