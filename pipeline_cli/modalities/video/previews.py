"""Shows clips to people, as a few of their frames."""

from __future__ import annotations

import math

import numpy as np
from PIL import Image

from pipeline_cli.core.fields import Field
from pipeline_cli.learning.reports.pictures import LARGE_TILE, fitted, to_picture
from pipeline_cli.learning.reports.previews import Preview

_FRAMES_SHOWN = 4  # in two rows; more would be too small to make out
_GAP = 4  # pixels between two frames


class ClipPreview(Preview):
    """Draws a clip's first and last frames, and some evenly between, in the order of reading."""

    noun = "video"
    is_thumbnail = True

    def draws(self, field: Field) -> bool:
        return field.has_frames

    def picture(self, value: np.ndarray, field: Field) -> Image.Image:
        frames = value[np.linspace(0, len(value) - 1, min(len(value), _FRAMES_SHOWN)).round().astype(int)]
        if field.has_channels_first:
            frames = np.moveaxis(frames, 1, -1)
        # One range for all, so that a change of brightness shows.
        bounds = field.bounds or (float(frames.min()), float(frames.max()))
        columns = math.ceil(math.sqrt(len(frames)))
        pictures = [fitted(to_picture(frame, bounds), LARGE_TILE // columns) for frame in frames]
        width, height = (side + _GAP for side in pictures[0].size)
        sheet = Image.new("RGB", (columns * width - _GAP, math.ceil(len(frames) / columns) * height - _GAP), "white")
        for number, picture in enumerate(pictures):
            sheet.paste(picture, (number % columns * width, number // columns * height))
        return sheet


PREVIEWS = (ClipPreview(),)
