# Strong augmentation. After `mixup`, the target is a share for each class.
extends: shapes.yaml
transforms:
  - decode
  - resize: 32
  - rand_augment: {magnitude: 5}
  - random_erase: 0.25
  - shuffle
  - batch: 16
  - mixup
train:
  label_smoothing: 0.1
  epochs: 20
