# Boxes from Pascal VOC's files. The images are found beside them.
extends: coco.yaml
source: {type: voc, path: ../sample_data/boards/annotations}
