# tests/adapters/test_service.py holds what workers give for this spec to a local run. The mosaic is left to the trainer.
source: {type: yolo, path: ../../../sample_data/boards/data.yaml}
transforms:
  - decode
  - views: {transforms: [random_crop: 30, random_rotate: {chance: 0.5}]}
  - mosaic: {fields: image_0}
  - batch: 4
