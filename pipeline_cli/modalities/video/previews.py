"""Shows clips to people, playing on a page, and as a few of their frames in a plot."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
from PIL import Image

from pipeline_cli.core.fields import Field
from pipeline_cli.learning.reports.looks import Picture
from pipeline_cli.learning.reports.pictures import LARGE_TILE, fitted, to_picture
from pipeline_cli.learning.reports.previews import Preview, Sample
from pipeline_cli.steps.blocks import Record

_FRAMES_SHOWN = 4  # in two rows; more would be too small to make out
_FRAMES_PLAYED = 16  # two seconds' worth
_GAP = 4  # pixels between two frames


class ClipPreview(Preview):
    """Draws a clip's first and last frames, and some evenly between, in the order of reading."""

    noun = "video"

    def shows(self, name: str, field: Field) -> bool:
        return field.has_frames

    def looks(self, name: str, record: Record, sample: Sample) -> Iterator[Picture]:
        clip, field = record[name], sample.fields[name]
        clip = np.moveaxis(clip, 1, -1) if field.has_channels_first else clip
        played = clip[_evenly(len(clip), _FRAMES_PLAYED)]
        # One range for all, so that a change of brightness shows.
        bounds = field.bounds or (float(played.min()), float(played.max()))
        sheet = _sheet([to_picture(frame, bounds) for frame in clip[_evenly(len(clip), _FRAMES_SHOWN)]])
        frames = [to_picture(frame, bounds) for frame in played]
        yield Picture(sheet, frames, note=f"{len(clip):,} frames, {clip.shape[1]} high, {clip.shape[2]} wide")


def _evenly(length: int, most: int) -> np.ndarray:
    return np.linspace(0, length - 1, min(length, most)).round().astype(int)


def _sheet(frames: list[Image.Image]) -> Image.Image:
    columns = math.ceil(math.sqrt(len(frames)))
    pictures = [fitted(frame, LARGE_TILE // columns) for frame in frames]
    width, height = (side + _GAP for side in pictures[0].size)
    sheet = Image.new("RGB", (columns * width - _GAP, math.ceil(len(frames) / columns) * height - _GAP), "white")
    for number, picture in enumerate(pictures):
        sheet.paste(picture, (number % columns * width, number // columns * height))
    return sheet


PREVIEWS = (ClipPreview(),)
