"""Tells sounds from the other files in a folder."""

from __future__ import annotations

from pipeline_cli.io.locations.addresses import file_name

# With some that cannot be decoded, so that those are reported and not left out.
_SOUND_SUFFIXES = tuple(
    ".wav .wave .flac .ogg .oga .opus .mp3 .aif .aiff .aifc .au .caf .w64 .rf64 .sph .m4a .aac .wma .amr".split()
)


def is_sound(path: str) -> bool:
    return file_name(path).lower().endswith(_SOUND_SUFFIXES)
