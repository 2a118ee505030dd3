"""Every format that `decode` reads."""

from __future__ import annotations

from pipeline_cli.modalities.audio.formats.audio import AudioFormat
from pipeline_cli.modalities.image.formats.image import ImageFormat
from pipeline_cli.modalities.image.formats.mask import MaskFormat
from pipeline_cli.modalities.text.formats.text import TextFormat
from pipeline_cli.steps.formats.base import FileFormat
from pipeline_cli.steps.formats.npy import NpyFormat
from pipeline_cli.steps.formats.raw import RawFormat

FORMATS: tuple[type[FileFormat], ...] = (ImageFormat, MaskFormat, AudioFormat, NpyFormat, RawFormat, TextFormat)
