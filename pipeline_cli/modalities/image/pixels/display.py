"""Image tensors as pictures for people."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from pipeline_cli.modalities.image.pixels.colors import class_colors

TILE, LARGE_TILE, _GAP, _LINE, _MOST_COLUMNS = 160, 320, 10, 17, 8


def to_picture(pixels: np.ndarray, bounds: tuple[float, float] | None = None, *, stretch: bool = False) -> Image.Image:
    """Values other than uint8 are spread over their `bounds`, or else over their own range."""
    if stretch or pixels.dtype != np.uint8:
        pixels = np.nan_to_num(pixels.astype(np.float64))
        low, high = bounds or (pixels.min(), pixels.max())
        pixels = np.clip((pixels - low) / ((high - low) or 1) * 255 + 0.5, 0, 255).astype(np.uint8)
    if pixels.ndim == 3:
        pixels = pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., 0]
    return Image.fromarray(pixels).convert("RGB")


def spectrogram_picture(spectrogram: np.ndarray) -> Image.Image:
    """Time runs to the right, and pitch upwards."""
    grey = to_picture(spectrogram[:, ::-1, 0].T).convert("L")
    method = Image.Resampling.NEAREST if grey.width <= TILE else Image.Resampling.BOX
    return ImageOps.colorize(grey.resize((TILE, TILE), method), "#08051d", "#fcf6b8", "#b5367a")


def fitted(picture: Image.Image, side: int) -> Image.Image:
    """A small image is enlarged without smoothing, so that it shows the pixels that the model gets."""
    scale = side / max(picture.size)
    size = (max(1, round(picture.width * scale)), max(1, round(picture.height * scale)))
    return picture.resize(size, Image.Resampling.NEAREST if scale > 1 else Image.Resampling.LANCZOS)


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


def labelled_grid(tiles: Sequence[tuple[Image.Image, Sequence[str]]], group: int = 1, side: int = TILE) -> Image.Image:
    """Each run of `group` tiles stays in one row."""
    font, lines = ImageFont.load_default(13), max(len(labels) for _, labels in tiles)
    nearly_square = max(5, math.ceil(math.sqrt(len(tiles))))
    groups_per_row = max(1, min(_MOST_COLUMNS * TILE // side, nearly_square) // group)
    columns = min(len(tiles), groups_per_row * group)
    width, height = side + _GAP, side + _GAP + lines * _LINE + 4
    sheet = Image.new("RGB", (columns * width + _GAP, math.ceil(len(tiles) / columns) * height + _GAP), "white")
    pen = ImageDraw.Draw(sheet)
    for number, (picture, labels) in enumerate(tiles):
        left, top = _GAP + number % columns * width, _GAP + number // columns * height
        sheet.paste(ImageOps.pad(fitted(picture, side), (side, side), color="#eee"), (left, top))
        for line, label in enumerate(labels):
            label = " ".join(label[:80].split())
            while len(label) > 4 and pen.textlength(label, font) > side:
                label = label[:-4] + "..."
            pen.text((left, top + side + 3 + line * _LINE), label, "black" if not line else "#666", font)
    return sheet
