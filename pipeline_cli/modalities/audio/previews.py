"""Shows sounds to people, as spectrograms."""

from __future__ import annotations

import numpy as np
from PIL import Image, ImageOps

from pipeline_cli.core.fields import Field
from pipeline_cli.learning.reports.pictures import TILE, to_picture
from pipeline_cli.learning.reports.previews import Preview
from pipeline_cli.modalities.audio.kinds import MelBands, Samples
from pipeline_cli.modalities.audio.steps.spectrogram import Spectrogram


class SpectrogramPreview(Preview):
    """Draws a spectrogram with time running to the right, and pitch upwards."""

    noun = "sound"
    rank = 1
    is_thumbnail = True

    def draws(self, field: Field) -> bool:
        return isinstance(field.kind, MelBands)

    def picture(self, value: np.ndarray, field: Field) -> Image.Image:
        grey = to_picture(value[:, ::-1, 0].T).convert("L")
        method = Image.Resampling.NEAREST if grey.width <= TILE else Image.Resampling.BOX
        return ImageOps.colorize(grey.resize((TILE, TILE), method), "#08051d", "#fcf6b8", "#b5367a")


class SamplesPreview(Preview):
    """Draws a sound of which the spec makes no spectrogram, through the default one."""

    rank = 2

    def draws(self, field: Field) -> bool:
        return isinstance(field.kind, Samples)

    def picture(self, value: np.ndarray, field: Field) -> Image.Image:
        return SpectrogramPreview().picture(Spectrogram().transform(field)(value[None])[0], field)


PREVIEWS = (SpectrogramPreview(), SamplesPreview())
