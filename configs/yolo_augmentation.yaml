# YOLOv5's default augmentation. For photos, make the mosaic 1280 and the other sizes 640. Try `pipe inspect --plot`.
extends: yolo.yaml
transforms:
  - categorize: classes
  - decode
  - mosaic: {size: 128, fill: 114}
  - random_affine: {size: 64, scale: [0.5, 1.5], translate: 0.1, fill: 114}
  - resize: {size: 64, fit: pad, fill: 114, splits: [eval]}
  - random_color: {hue: 0.015, saturation: 0.7, brightness: 0.4, contrast: 0}
  - random_flip
  - shuffle
  - batch: 8
