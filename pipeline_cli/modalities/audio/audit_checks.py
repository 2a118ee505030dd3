"""What `pipe audit` checks of sounds: their rates and lengths, and whether they are silent or clipped."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pipeline_cli.core.diagnostics import Diagnostic
from pipeline_cli.core.wording import counted, install_command
from pipeline_cli.learning.audits import (
    AuditContext,
    FileCheck,
    Inspection,
    OpenedFile,
    Problem,
    RecordFile,
    TextTable,
    content_hash,
)
from pipeline_cli.modalities.audio.formats.audio import AudioFormat, SoundReading, has_audio

# Between its lowest and highest sample, 80 dB below full scale.
_QUIETEST = 2e-4
# With 8 bits, the highest sample is 0.992.
_FULL_SCALE = 0.99
# The share of its samples that a sound may have at full scale.
_MOST_CLIPPED = 0.001


@dataclass(frozen=True)
class SoundFacts:
    """What an audit keeps of a sound."""

    rate: int
    channels: int
    seconds: float
    is_cut: bool
    is_silent: bool
    # The share of its samples.
    clipped: float


def _measure(reading: SoundReading, source: str | bytes, offset: float) -> tuple[SoundFacts, bytes]:
    """Measures the part that the spec reads. Also gives its samples, which a lossless copy shares."""
    from pipeline_cli.modalities.audio.codecs import audio

    raw = audio.read(source, offset, reading.seconds)
    samples, mono = raw.samples, audio.prepared(raw, raw.rate, None, aligned=reading.aligns_channels)
    is_whole = not offset and not reading.seconds
    seconds = len(samples) / raw.rate if is_whole else audio.header(source).seconds
    # A peak that only touches full scale is not flat.
    is_flat = (samples[1:-1] == samples[2:]) & (samples[1:-1] == samples[:-2])
    is_clipped = (is_flat & (np.abs(samples[1:-1]) >= _FULL_SCALE)) | (np.abs(samples[1:-1]) > 1)
    sound = SoundFacts(
        raw.rate,
        samples.shape[1],
        seconds,
        is_cut=not offset and round(seconds * raw.rate) > round((reading.seconds or seconds) * raw.rate),
        is_silent=bool(np.ptp(mono) < _QUIETEST),
        clipped=float(is_clipped.sum() / samples.size),
    )
    return sound, mono.tobytes()


def _sounds(audit: AuditContext) -> dict[int, OpenedFile]:
    """By position, the last sound of each record."""
    return {file.position: file for file in audit.opened[SoundFacts]}


class Sounds(FileCheck):
    """Sums up the rates and lengths, and warns of each sound that is silent or clipped."""

    rank = 30
    formats = ("audio",)

    def inspect(self, file: RecordFile) -> Inspection:
        if not file.is_decoded and not has_audio():
            return Inspection(content_hash(file.read()), undecoded=f"sounds need {install_command('audio')}")
        assert isinstance(file.format, AudioFormat)
        reading, offset, index = file.format.reading(file.scope), file.format.offset, file.flow.index
        if isinstance(offset, str):
            offset = float(index[offset]().take(np.array([file.position]))[0]) if offset in index else 0
        sound, samples = _measure(reading, file.source, offset or 0)
        try:
            reading.check_rate(sound.rate)
        except ValueError as error:
            return Inspection(facts=sound, error=str(error))
        # All silences are alike, so they are no duplicates.
        return Inspection(None if sound.is_silent else content_hash(samples), sound)

    def summary(self, audit: AuditContext) -> dict[str, Any]:
        sounds = [file.facts for file in _sounds(audit).values()]
        if not sounds:
            return {"sounds": None}
        seconds = [sound.seconds for sound in sounds]
        kinds = Counter((sound.rate, sound.channels) for sound in sounds).most_common()
        summary = {
            "count": len(sounds),
            "shortest": min(seconds),
            "median": float(np.median(seconds)),
            "longest": max(seconds),
            "cut": sum(sound.is_cut for sound in sounds) / len(sounds),
            "rates": [{"rate": rate, "channels": channels, "count": count} for (rate, channels), count in kinds],
        }
        return {"sounds": summary}

    def problems(self, audit: AuditContext) -> Iterator[Diagnostic]:
        for position, file in sorted(_sounds(audit).items()):
            path, sound = file.path, file.facts
            if sound.is_silent:
                code, message = "silent-sound", "all that is read of this is silent"
            elif sound.clipped > _MOST_CLIPPED:
                code = "clipped-sound"
                message = f"this is clipped: {sound.clipped:.1%} of its samples lie at full scale"
            else:
                continue
            found = Problem.of(audit.planner.table.fault(position, code, message), position, severity="warning")
            yield replace(found, file=path, line=None) if path else found

    def lines(self, summary: dict[str, Any]) -> Iterator[str | TextTable]:
        if sounds := summary["sounds"]:
            lengths = "from {shortest:.3g} to {longest:.4g} s, and {median:.3g} s at the median".format(**sounds)
            cut = f"; {sounds['cut']:.1%} are cut off" if sounds["cut"] else ""
            yield from ("", f"{counted(sounds['count'], 'sound')}, {lengths}{cut}")
            rows = [[f"{number:,}" for number in it.values()] for it in sounds["rates"]]
            yield TextTable(["rate in Hz", "channels", "sounds"], rows)


AUDIT_CHECKS = [Sounds()]
