"""The names under which `audit` and `starter` know the format `audio`."""

from pipeline_cli.transforms.formats.audio import SoundReading, has_audio

__all__ = ["SoundReading", "has_audio"]
