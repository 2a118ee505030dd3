source: {type: image_folder, path: ../../../sample_data/shapes}
transforms: [decode, resize: 64]
train:
  target: label
  model: {type: pretrained, name: "hf://timm/resnet18.a1_in1k"}
# Without keras_hub
