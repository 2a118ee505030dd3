"""The kinds of field for sound: samples, and spectrograms."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

from pipeline_cli.core.kinds import Kind, Shape

# Guesses at a clip of unknown length: in seconds, and in steps for when its rate is unknown too.
_USUAL_SECONDS = 5
_USUAL_STEPS = 128


@dataclass(frozen=True)
class Sound(Kind):
    """A sound over time, in either form. `blank` is silence."""

    is_sequence = True
    fixed_size_hint = "Leave `seconds` out of `decode`."

    # The steps of its first dimension in a second.
    rate: float | None = None

    def rescaled(self, scale: Callable[[float], float]) -> Self:
        return replace(self, blank=scale(self.blank))

    @property
    def usual_length(self) -> int:
        return round(_USUAL_SECONDS * self.rate) if self.rate else _USUAL_STEPS

    def nanoseconds_to_compute(self, size: int) -> float:
        # A sound may be compressed, and may need resampling.
        return 100_000 + 5 * size


class Samples(Sound):
    """The samples of one channel, from -1 to 1."""

    name = "audio"
    noun = "sound"
    feature_rank = 10

    def has_channels(self, shape: Shape) -> bool:
        return False


class MelBands(Sound):
    """A spectrogram: the logarithm of a sound's power, as [frames, bands, 1]."""

    name = noun = "spectrogram"
    feature_rank = 20


def rate_of(kind: Kind) -> float | None:
    return kind.rate if isinstance(kind, Sound) else None


KINDS = (Samples, MelBands)
