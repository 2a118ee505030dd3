"""The `video_folder` source."""

from typing import Literal

from pipeline_cli.modalities.video.formats import VideoFormat
from pipeline_cli.sources.class_folders import ClassFolders


class VideoFolder(ClassFolders):
    """A folder with one folder of videos per class, which `decode` reads. Gives `path` and `label`."""

    type: Literal["video_folder"]

    file_format = VideoFormat


SOURCES = (VideoFolder,)
