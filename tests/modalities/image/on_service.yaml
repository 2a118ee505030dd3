# tests/adapters/test_service.py holds what workers give for this spec to a local run.
source: {type: yolo, path: ../../../sample_data/boards/data.yaml}
transforms:
  - decode
  - views: {transforms: [random_crop: 30, random_rotate: {chance: 0.5}]}
  - batch: 4
