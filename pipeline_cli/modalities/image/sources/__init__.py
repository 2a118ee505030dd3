"""The sources for images, masks and boxes, as the registry finds them."""

from pipeline_cli.modalities.image.sources.coco import Coco
from pipeline_cli.modalities.image.sources.folder import ImageFolder
from pipeline_cli.modalities.image.sources.voc import Voc
from pipeline_cli.modalities.image.sources.yolo import Yolo

SOURCES = (ImageFolder, Coco, Voc, Yolo)
