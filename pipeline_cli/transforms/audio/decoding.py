"""What `decode` does for the format `audio`."""

from __future__ import annotations

import contextlib
import importlib.util
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from pipeline_cli.codecs import wav
from pipeline_cli.diagnostics import shown_path
from pipeline_cli.schema import Field
from pipeline_cli.transforms.base import PREDICT, Scope

ONE_RATE = "Give `decode` a `sample_rate`, such as 16000, to resample them all."


def has_audio() -> bool:
    """Whether the extra of that name is installed."""
    return all(map(importlib.util.find_spec, ("soundfile", "soxr")))


def common_rate(sources: Iterable[str | bytes]) -> dict[str, Any] | None:
    """The commonest, with an example of each if there are several. None if no sound can be read."""
    if not has_audio():
        return None
    from pipeline_cli.codecs.audio import header

    names: defaultdict[int, list[str]] = defaultdict(list)
    for source in sources:
        with contextlib.suppress(ValueError):
            names[header(source).rate].append(shown_path(source) if isinstance(source, str) else "one")
    rates = sorted(names, key=lambda rate: -len(names[rate]))
    examples = {"examples": [[rate, names[rate][0]] for rate in rates]} if rates[1:] else {}
    return {"rate": rates[0], **examples} if rates else None


@dataclass(frozen=True)
class SoundReading:
    # None while it is not known.
    rate: int | None
    seconds: float | None
    # With no rate in the spec, only new records may have another than the run's.
    resamples: bool

    @classmethod
    def of(cls, sample_rate: int | None, seconds: float | None, scope: Scope) -> SoundReading:
        learned: dict[str, Any] = scope.learned or {}
        return cls(sample_rate or learned.get("rate"), seconds, bool(sample_rate) or scope.split == PREDICT)

    @property
    def length(self) -> int | None:
        return max(1, round(self.seconds * self.rate)) if self.seconds and self.rate else None

    @property
    def field(self) -> Field:
        return Field("float32", (self.length,), "audio", rate=self.rate)

    def check_rate(self, found: int) -> None:
        if self.rate not in (None, found) and not self.resamples:
            raise ValueError(f"its rate is {found:,} Hz, and that of the others {self.rate:,}. {ONE_RATE}".rstrip("."))

    def __call__(self, source: str | bytes, offset: float, out: np.ndarray | None = None) -> np.ndarray:
        """Raises ValueError with the cause."""
        if out is not None and self.rate and not offset and wav.read_start(source, self.rate, out):
            return out
        from pipeline_cli.codecs import audio

        sound = audio.read(source, offset, self.seconds, self.rate)
        self.check_rate(sound.rate)
        return audio.prepared(sound, self.rate or sound.rate, self.length, out)
