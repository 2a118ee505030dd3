"""A sound, as mono float32 at one rate."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from pipeline_cli.core.diagnostics import SpecError, shown_path
from pipeline_cli.core.fields import Field
from pipeline_cli.core.wording import install_hint
from pipeline_cli.modalities.audio.codecs import wav
from pipeline_cli.steps.base import PREDICT, Scope
from pipeline_cli.steps.flow import Flow
from pipeline_cli.steps.formats.base import Codec, FileFormat, Reader

RESAMPLING_HINT = "Give `decode` a `sample_rate`, such as 16000, to resample them all."


def has_audio() -> bool:
    """Whether the extra of that name is installed."""
    return all(map(importlib.util.find_spec, ("av", "soundfile", "soxr")))


class AudioFormat(FileFormat):
    name = "audio"
    noun = "sound"
    dtypes = ("float32",)
    own_options = ("sample_rate", "seconds", "offset", "downmix")
    libraries = ("av", "soundfile", "soxr")
    is_fully_audited = True

    @property
    def default_output(self) -> str:
        return "audio"

    @property
    def other_inputs(self) -> list[str]:
        return [self.step.offset] if isinstance(self.step.offset, str) else []

    def check_inputs(self, flow: Flow) -> None:
        for name in self.other_inputs:
            field = flow.schema.need(name, ("offset",))
            if field.is_text or field.shape:
                raise SpecError("invalid-value", f"'{name}' is {field}, not a number of seconds", at=("offset",))

    def prepare(self) -> None:
        if not has_audio():
            raise SpecError("missing-library", "sounds need another library", install_hint("audio"), ("format",))

    def reading(self, scope: Scope) -> SoundReading:
        asked, learned = self.step.sample_rate, scope.learned or {}
        resamples, aligns = bool(asked) or scope.split == PREDICT, self.step.downmix != "mean"
        return SoundReading(asked or learned.get("rate"), self.step.seconds, resamples, aligns)

    def result(self, scope: Scope) -> Field:
        reading = self.reading(scope)
        return Field("float32", (reading.length,), "audio", rate=reading.rate)

    def codec(self, scope: Scope) -> Codec:
        return functools.partial(self.reading(scope), offset=0)

    def partial_reader(self, scope: Scope) -> Reader:
        read, offset = self.reading(scope), self.step.offset
        if isinstance(offset, str):
            return lambda source, record, _, out: read(source, float(record[offset]), out)
        seconds = float(offset or 0)
        return lambda source, record, _, out: read(source, seconds, out)

    @property
    def learns_from_files(self) -> bool:
        return not self.step.sample_rate

    def learn(self, sources: Iterator[str | bytes]) -> dict[str, Any] | None:
        """The commonest rate, with an example of each if there are several. Only headers are read."""
        if not has_audio():
            return None
        from pipeline_cli.modalities.audio.codecs.audio import rate_of

        names: defaultdict[int, list[str]] = defaultdict(list)
        for source in sources:
            with contextlib.suppress(ValueError):
                rate = rate_of(source)
                names[rate].append(shown_path(source) if isinstance(source, str) else "one")
        rates = sorted(names, key=lambda rate: -len(names[rate]))
        if len(rates) > 1:
            return {"rate": rates[0], "examples": [[rate, names[rate][0]] for rate in rates]}
        return {"rate": rates[0]} if rates else None


@dataclass(frozen=True)
class SoundReading:
    # None while it is not known.
    rate: int | None
    seconds: float | None
    # With no rate in the spec, only new records may have another than the run's.
    resamples: bool
    # Whether channels that would cancel the others are inverted before they are mixed.
    aligns_channels: bool

    @property
    def length(self) -> int | None:
        return max(1, round(self.seconds * self.rate)) if self.seconds and self.rate else None

    def check_rate(self, found: int) -> None:
        if self.rate not in (None, found) and not self.resamples:
            cause = f"its rate is {found:,} Hz, and that of the others {self.rate:,}. {RESAMPLING_HINT}"
            raise ValueError(cause.rstrip("."))

    def __call__(self, source: str | bytes, offset: float, out: np.ndarray | None = None) -> np.ndarray:
        """Raises ValueError with the cause."""
        if out is not None and self.rate and not offset and wav.read_start(source, self.rate, out):
            return out
        from pipeline_cli.modalities.audio.codecs import audio

        sound = audio.read(source, offset, self.seconds, self.rate)
        self.check_rate(sound.rate)
        return audio.prepared(sound, self.rate or sound.rate, self.length, out, aligned=self.aligns_channels)
