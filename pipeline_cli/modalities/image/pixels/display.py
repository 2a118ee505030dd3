"""Draws masks and boxes on pictures."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from pipeline_cli.learning.reports.pictures import LARGE_TILE, fitted, thinned
from pipeline_cli.modalities.image.pixels.colors import class_colors


def mask_colors(values: np.ndarray, unlabelled: int | None) -> np.ndarray:
    """Each class's colour, and black for unlabelled pixels."""
    return np.where((values != unlabelled)[..., None], class_colors(256)[values % 256], 0).astype(np.uint8)


def with_mask(picture: Image.Image, mask: np.ndarray, unlabelled: int | None = None) -> Image.Image:
    """Each class tints the picture with its colour, and unlabelled pixels are darkened."""
    tints = mask_colors(thinned(mask.reshape(mask.shape[:2])).astype(np.int64), unlabelled)
    return Image.blend(picture, Image.fromarray(tints).resize(picture.size, Image.Resampling.NEAREST), 0.6)


def with_boxes(
    picture: Image.Image, boxes: np.ndarray, names: Sequence[str], colors: Mapping[str, Sequence[int]]
) -> Image.Image:
    """At the size of a large tile. The boxes are in shares of the picture's sides, and `colors` go by name."""
    drawn, font = fitted(picture, LARGE_TILE), ImageFont.load_default(11)
    pen = ImageDraw.Draw(drawn)
    for corners, name in zip(np.sort(boxes.reshape(-1, 2, 2).clip(-1, 2), 1) * drawn.size, names, strict=True):
        color, (left, top) = tuple(colors[name]), corners[0].tolist()
        pen.rectangle(corners.ravel().tolist(), outline=color, width=2)
        if name := " ".join(name[:24].split()):
            pen.rectangle(pen.textbbox((left + 2, top), name, font), color)
            pen.text((left + 2, top), name, "black", font)
    return drawn
