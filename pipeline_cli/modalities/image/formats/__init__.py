"""The formats in which `decode` reads image files."""

from pipeline_cli.modalities.image.formats.image import ImageFormat
from pipeline_cli.modalities.image.formats.mask import MaskFormat

FORMATS = (ImageFormat, MaskFormat)
