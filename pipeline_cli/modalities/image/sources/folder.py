"""The `image_folder` source."""

from typing import Literal

from pipeline_cli.modalities.image.formats.image import ImageFormat
from pipeline_cli.sources.class_folders import ClassFolders


class ImageFolder(ClassFolders):
    """A folder with one folder of images per class. Gives `path`, and the class folder's name as `label`."""

    type: Literal["image_folder"]

    file_format = ImageFormat
