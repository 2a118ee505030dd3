"""The sources that read images, with their classes or their boxes."""

from pipeline_cli.modalities.image.sources.coco import Coco
from pipeline_cli.modalities.image.sources.folder import ImageFolder
from pipeline_cli.modalities.image.sources.voc import Voc
from pipeline_cli.modalities.image.sources.yolo import Yolo

SOURCES = (ImageFolder, Coco, Voc, Yolo)
