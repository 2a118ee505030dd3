"""Draws masks and boxes on pictures."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from pipeline_cli.learning.reports.pictures import LARGE_TILE, fitted
from pipeline_cli.modalities.image.pixels.colors import class_colors


def with_mask(picture: Image.Image, mask: np.ndarray, unlabelled: int | None = None) -> Image.Image:
    """Each class tints the picture with its colour, and unlabelled pixels are darkened."""
    values = mask.reshape(mask.shape[:2]).astype(np.int64)
    tints = np.where((values != unlabelled)[..., None], class_colors(256)[values % 256], 0).astype(np.uint8)
    return Image.blend(picture, Image.fromarray(tints).resize(picture.size, Image.Resampling.NEAREST), 0.6)


def with_boxes(picture: Image.Image, boxes: np.ndarray, names: Sequence[str], known: Sequence[str]) -> Image.Image:
    """At the size of a tile. A name's place among the `known` ones gives its colour."""
    drawn, font, colors = fitted(picture, LARGE_TILE), ImageFont.load_default(11), class_colors(len(known) + 1)
    pen, scale = ImageDraw.Draw(drawn), np.divide(drawn.size, picture.size)
    for corners, name in zip(np.sort(boxes.reshape(-1, 2, 2), 1) * scale, names, strict=True):
        color, (left, top) = tuple(colors[known.index(name)].tolist()), corners[0].tolist()
        pen.rectangle(corners.ravel().tolist(), outline=color, width=2)
        if name := " ".join(name[:24].split()):
            pen.rectangle(pen.textbbox((left + 2, top), name, font), color)
            pen.text((left + 2, top), name, "black", font)
    return drawn
