"""The rates and lengths of sounds, and those that are silent or clipped."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pipeline_cli.core.diagnostics import Diagnostic
from pipeline_cli.io.tables.table import Table
from pipeline_cli.modalities.audio.formats.audio import SoundReading

# Between its lowest and highest sample, 80 dB below full scale.
_QUIETEST = 2e-4
# With 8 bits, the highest sample is 0.992.
_FULL_SCALE, _MOST_CLIPPED = 0.99, 0.001


@dataclass(frozen=True)
class Sound:
    rate: int
    channels: int
    seconds: float
    is_cut: bool
    is_silent: bool
    # The share of its samples.
    clipped: float
    # A file, or None for bytes in a table.
    file: str | None


def measure_sound(reading: SoundReading, source: str | bytes, offset: float) -> tuple[Sound, bytes]:
    """Of the part that the spec reads. Also gives its samples, which a copy in another lossless format shares."""
    from pipeline_cli.modalities.audio.codecs import audio

    raw = audio.read(source, offset, reading.seconds)
    samples, mono = raw.samples, audio.prepared(raw, raw.rate, None, aligned=reading.aligns_channels)
    is_whole = not offset and not reading.seconds
    seconds = len(samples) / raw.rate if is_whole else audio.header(source).seconds
    # A peak that only touches full scale is not flat.
    is_flat = (samples[1:-1] == samples[2:]) & (samples[1:-1] == samples[:-2])
    is_clipped = (is_flat & (np.abs(samples[1:-1]) >= _FULL_SCALE)) | (np.abs(samples[1:-1]) > 1)
    sound = Sound(
        raw.rate,
        samples.shape[1],
        seconds,
        is_cut=not offset and round(seconds * raw.rate) > round((reading.seconds or seconds) * raw.rate),
        is_silent=bool(np.ptp(mono) < _QUIETEST),
        clipped=float(is_clipped.sum() / samples.size),
        file=source if isinstance(source, str) else None,
    )
    return sound, mono.tobytes()


def poor_sounds(table: Table, sounds: Mapping[int, Sound]) -> Iterator[Diagnostic]:
    for position, sound in sorted(sounds.items()):
        if sound.is_silent:
            code, message = "silent-sound", "all that is read of this is silent"
        elif sound.clipped > _MOST_CLIPPED:
            code, message = "clipped-sound", f"this is clipped: {sound.clipped:.1%} of its samples lie at full scale"
        else:
            continue
        found = replace(table.fault(position, code, message), severity="warning")
        yield replace(found, file=sound.file, line=None) if sound.file else found


def sound_summary(sounds: Mapping[int, Sound]) -> dict[str, Any] | None:
    if not sounds:
        return None
    seconds = [sound.seconds for sound in sounds.values()]
    kinds = Counter((sound.rate, sound.channels) for sound in sounds.values()).most_common()
    return {
        "count": len(sounds),
        "shortest": min(seconds),
        "median": float(np.median(seconds)),
        "longest": max(seconds),
        "cut": sum(sound.is_cut for sound in sounds.values()) / len(sounds),
        "rates": [{"rate": rate, "channels": channels, "count": count} for (rate, channels), count in kinds],
    }
