"""Shows sounds to people: to play, and as spectrograms."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from PIL import Image, ImageOps

from pipeline_cli.core.fields import Field
from pipeline_cli.learning.reports.looks import Look, Picture, Sound
from pipeline_cli.learning.reports.pictures import LARGE_TILE, to_picture
from pipeline_cli.learning.reports.previews import Preview, Sample
from pipeline_cli.modalities.audio.formats.audio import AudioFormat
from pipeline_cli.modalities.audio.kinds import MelBands, Samples, rate_of
from pipeline_cli.modalities.audio.steps.spectrogram import Spectrogram
from pipeline_cli.steps.base import Scope
from pipeline_cli.steps.blocks import Record
from pipeline_cli.steps.formats.base import FileFormat

_HEIGHT = 200  # pixels of a spectrogram; a few for each band
_MOST_SECONDS = 30  # that are read of a file, or turned into a spectrogram, only to be looked at


class SoundPreview(Preview):
    """Plays samples, and draws their spectrogram unless the record has its own."""

    noun = "sound"

    def shows(self, name: str, field: Field) -> bool:
        return isinstance(field.kind, MelBands) or (isinstance(field.kind, Samples) and bool(field.kind.rate))

    def looks(self, name: str, record: Record, sample: Sample) -> Iterator[Look]:
        field, value = sample.fields[name], record[name]
        if isinstance(field.kind, MelBands):
            yield Picture(_drawn(value), note=f"{len(value):,} frames of {value.shape[1]} bands")
            return
        rate = rate_of(field.kind) or 1
        if not any(isinstance(other.kind, MelBands) for other in sample.fields.values()):
            start = value[: round(_MOST_SECONDS * rate)].astype(np.float32)
            yield Picture(_drawn(Spectrogram().transform(field)(start[None])[0]))
        yield Sound(value, rate, note=f"{rate:,g} Hz")

    def decoded(self, source: str | bytes, record: Record, format: FileFormat, scope: Scope) -> np.ndarray:
        if not isinstance(format, AudioFormat) or format.seconds:
            return super().decoded(source, record, format, scope)
        padded = super().decoded(source, record, format.model_copy(update={"seconds": _MOST_SECONDS}), scope)
        return padded[: np.flatnonzero(padded).max(initial=0) + 1]


def _drawn(bands: np.ndarray) -> Image.Image:
    """With time running to the right, and pitch upwards."""
    grey = to_picture(bands[:: max(1, len(bands) // LARGE_TILE // 2), ::-1, 0].T).convert("L")
    method = Image.Resampling.NEAREST if grey.width <= LARGE_TILE else Image.Resampling.BOX
    return ImageOps.colorize(grey.resize((LARGE_TILE, _HEIGHT), method), "#08051d", "#fcf6b8", "#b5367a")


PREVIEWS = (SoundPreview(),)
