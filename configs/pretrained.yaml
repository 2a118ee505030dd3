# A frozen network from the hub under a new output layer. It needs the `pretrained` extra, and one download of 47 MB.
source:
  type: image_folder
  path: ../sample_data/shapes
split: {train: 0.8, validation: 0.2, stratify: label}
transforms:
  - decode
  - resize: 64
  - shuffle
  - batch: 32
train:
  target: label
  model:
    type: pretrained
    name: hf://timm/resnet18.a1_in1k
    fine_tune: {after: 10, learning_rate: 0.0001}
  epochs: 12
