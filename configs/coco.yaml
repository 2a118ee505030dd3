# Boxes for a detector of your own. They follow the crop, the flip and the padding. Try `pipe inspect --plot`.
source:
  type: coco
  path: ../sample_data/boards/coco.json
  root: ../sample_data/boards/images
transforms:
  - decode
  - random_crop: [40, 56]
  - random_flip
  - resize: {size: 64, fit: pad}
  - categorize: classes
  - shuffle
  - batch: 8
