"""Every format that `decode` reads."""

from __future__ import annotations

from pipeline_cli.transforms.formats.audio import AudioFormat
from pipeline_cli.transforms.formats.base import Format
from pipeline_cli.transforms.formats.image import ImageFormat
from pipeline_cli.transforms.formats.mask import MaskFormat
from pipeline_cli.transforms.formats.npy import NpyFormat
from pipeline_cli.transforms.formats.raw import RawFormat
from pipeline_cli.transforms.formats.text import TextFormat

FORMATS: tuple[type[Format], ...] = (ImageFormat, MaskFormat, AudioFormat, NpyFormat, RawFormat, TextFormat)
