"""The `text_folder` source."""

from typing import Literal

from pipeline_cli.modalities.text.formats import TextFormat
from pipeline_cli.sources.class_folders import ClassFolders


class TextFolder(ClassFolders):
    """A folder with one folder of `.txt` files per class, which `decode: text` reads. Gives `path` and `label`."""

    type: Literal["text_folder"]

    file_format = TextFormat


SOURCES = (TextFolder,)
