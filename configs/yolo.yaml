# Boxes from a YOLO data set, which names its own images and splits.
extends: coco.yaml
source: {type: yolo, path: ../sample_data/boards/data.yaml}
