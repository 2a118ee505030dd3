"""The `audio_folder` source."""

from typing import Literal

from pipeline_cli.modalities.audio.formats.audio import AudioFormat
from pipeline_cli.sources.class_folders import ClassFolders


class AudioFolder(ClassFolders):
    """A folder with one folder of sounds per class, which `decode: audio` reads. Gives `path` and `label`."""

    type: Literal["audio_folder"]

    file_format = AudioFormat


SOURCES = (AudioFolder,)
