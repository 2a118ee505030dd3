# Two folders joined, each with a constant label.
source:
  type: concat
  sources:
    - {type: files, path: ../sample_data/defects/negative/*.png, constants: {defect: false}}
    - {type: files, path: ../sample_data/defects/positive/*.png, constants: {defect: true}}
split: {train: 0.8, validation: 0.2, stratify: defect}
transforms:
  - decode
  - random_rotate: 180
  - shuffle
  - batch: 4
train:
  target: defect
  metrics: [auc]
  class_weight: balanced
