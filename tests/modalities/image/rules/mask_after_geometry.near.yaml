source: {type: files, path: ../../../../sample_data/boards/images, beside: {mask: "../masks/{stem}.png"}}
transforms:
  - decode
  - random_color
  - decode: {format: mask, field: mask}
  - random_flip
