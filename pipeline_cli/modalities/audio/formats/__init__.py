"""The format in which `decode` reads sounds."""

from pipeline_cli.modalities.audio.formats.audio import AudioFormat

FORMATS = (AudioFormat,)
