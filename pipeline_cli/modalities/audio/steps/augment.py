"""Random changes to a sound. Each also works on a spectrogram, which can then come from the store."""

from __future__ import annotations

import functools
import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Annotated, ClassVar, Self

import numpy as np
import pydantic

from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.fields import Field
from pipeline_cli.core.options import Finite, Name, Natural, Share, option
from pipeline_cli.modalities.audio.kinds import MelBands, Samples, Sound, rate_of
from pipeline_cli.modalities.audio.mels import FLOOR
from pipeline_cli.steps.base import Node, Scope, Step, Traits, map_traits, refuse_after_batch
from pipeline_cli.steps.blocks import Record
from pipeline_cli.steps.flow import Flow
from pipeline_cli.steps.kernels import RecordFunction, RecordKernel
from pipeline_cli.steps.randomness import drawing, hashed

Change = Callable[[np.ndarray, Sequence[float]], np.ndarray]
_NOISE_SAMPLES = 2**19


class SoundStep(Step):
    """The base of steps that change one sound or spectrogram at random."""

    train_only = True
    # Whether it needs to know how loud a value is.
    needs_levels: ClassVar[bool] = False

    field: Name | None = option("By default the spectrogram if there is one by now, or else the sound.", None)

    @property
    def draws(self) -> int:
        return 2

    @abstractmethod
    def change(self, field: Field) -> Change: ...

    def settled(self, flow: Flow) -> Self:
        fields = flow.schema.fields
        sounds = [
            name for kind in (Samples, MelBands) for name, field in fields.items() if isinstance(field.kind, kind)
        ]
        usual = sounds[-1] if sounds else "audio"
        return self.model_copy(update={"field": self.field or usual})

    def infer(self, flow: Flow, scope: Scope) -> Flow:
        field = flow.schema.need(str(self.field), ("field",))
        refuse_after_batch(self, flow)
        if field.dtype and (not isinstance(field.kind, Sound) or field.dtype != "float32"):
            message = f"'{self.field}' is {field}, not a sound from `decode` or a `spectrogram`"
            raise SpecError("invalid-value", message, at=("field",))
        if field.scaled and self.needs_levels:
            raise SpecError(
                "invalid-order", f"'{self.field}' is no longer at its own scale", f"Move this before `{field.scaled}`."
            )
        return flow.writing({str(self.field): field})

    def traits(self, flow: Flow, scope: Scope) -> Traits:
        return map_traits([str(self.field)], [str(self.field)], random=True)

    def kernel(self, node: Node, seed: int) -> RecordKernel:
        name, draw = str(self.field), drawing(seed, node.id, self.draws)
        change = self.change(node.before.schema.fields[name])

        def start(keys: np.ndarray) -> RecordFunction:
            draws = draw(keys)

            def run(number: int, record: Record, _: Record) -> None:
                record[name] = change(record[name], draws[number])

            return run

        return RecordKernel(start)


class RandomShift(SoundStep):
    """Moves each sound earlier or later. What passes an end is lost, and silence comes in."""

    name = "random_shift"
    main = "seconds"

    seconds: float = option("The largest move, either way. It is at most half of the sound.", 0.1, ge=0, le=1e6)

    def change(self, field: Field) -> Change:
        def shifted(values: np.ndarray, draws: Sequence[float]) -> np.ndarray:
            steps = round((2 * draws[0] - 1) * min(self.seconds * (rate_of(field.kind) or 0), len(values) // 2))
            moved, kept = np.full_like(values, field.kind.blank), len(values) - abs(steps)
            moved[max(steps, 0) :][:kept] = values[max(-steps, 0) :][:kept]
            return moved

        return shifted


class RandomGain(SoundStep):
    """Makes each sound louder or softer. Samples are clipped at -1 and 1."""

    name = "random_gain"
    main = "decibels"
    needs_levels = True

    decibels: float = option("The largest change, either way.", 6.0, ge=0, le=100)

    def change(self, field: Field) -> Change:
        def amplified(values: np.ndarray, draws: Sequence[float]) -> np.ndarray:
            factor = 10 ** ((2 * draws[0] - 1) * self.decibels / 20)
            return (
                (values * factor).clip(-1, 1)
                if isinstance(field.kind, Samples)
                else _logged(_power(values) * factor**2)
            )

        return amplified


class RandomNoise(SoundStep):
    """Adds white noise, at a level that follows each sound's own. In a spectrogram, all bands get the same."""

    name = "random_noise"
    main = "snr"
    needs_levels = True

    snr: Annotated[list[Finite], pydantic.Field(min_length=2, max_length=2)] = option(
        "The least and most decibels by which the sound is louder than the noise.", [10.0, 30.0]
    )

    def change(self, field: Field) -> Change:
        table, (low, high) = _gaussian_noise(), np.clip(self.snr, -100, 300).tolist()

        def noisy(values: np.ndarray, draws: Sequence[float]) -> np.ndarray:
            if not values.size:
                return values
            share, start = 10 ** -((low + draws[0] * (high - low)) / 10), int(draws[1] * _NOISE_SAMPLES)
            noise = np.resize(table[start : start + min(values.size, _NOISE_SAMPLES)], values.shape)
            if isinstance(field.kind, Samples):
                return (values + noise * math.sqrt(share * np.square(values).mean(dtype=np.float64))).clip(-1, 1)
            power = _power(values)
            return _logged(power + np.square(noise) * float(share * power.mean(dtype=np.float64)))

        return noisy


class RandomMask(SoundStep):
    """Blanks stretches of time, and in a spectrogram runs of bands too, as SpecAugment does."""

    name = "random_mask"
    main = "count"

    count: Natural = option("How many of each.", 2, le=64)
    time: Share = option("The largest share of the time that one covers.", 0.1)
    bands: Share = option("The largest share of the bands that one covers.", 0.15)

    @property
    def draws(self) -> int:
        return 4 * self.count

    def change(self, field: Field) -> Change:
        def masked(values: np.ndarray, draws: Sequence[float]) -> np.ndarray:
            blank = values.mean(dtype=np.float64) if isinstance(field.kind, MelBands) else 0
            values, remaining = values.copy(), iter(draws)
            for axis, share in enumerate([self.time, self.bands][: values.ndim]):
                along = values.swapaxes(0, axis)
                for _ in range(self.count):
                    width = int(next(remaining) * (int(share * len(along)) + 1))
                    along[int(next(remaining) * (len(along) - width + 1)) :][:width] = blank
            return values

        return masked


def _power(spectrogram: np.ndarray) -> np.ndarray:
    return np.asarray(np.maximum(np.exp(spectrogram) - FLOOR, 0))


def _logged(power: np.ndarray) -> np.ndarray:
    return np.asarray(np.log(power + FLOOR))


@functools.cache
def _gaussian_noise() -> np.ndarray:
    """Twice over, so that a stretch may start anywhere. NumPy's own draws may change between its versions."""
    radius, angle = ((hashed(np.arange(_NOISE_SAMPLES), salt) + 0.5) / 2.0**64 for salt in (1, 2))
    return np.tile(np.sqrt(-2 * np.log(radius)) * np.cos(2 * np.pi * angle), 2).astype(np.float32)
