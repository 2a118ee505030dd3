"""Turns arrays into pictures for people, at the sizes of a plot's tiles and a page's cards."""

from __future__ import annotations

import numpy as np
from PIL import Image

from pipeline_cli.core.fields import Level

TILE = 160  # pixels on a side; eight fit across a screen
LARGE_TILE = 320  # pixels on a side, which leaves room for names drawn on the picture
_LONGEST_SIDE = 1280  # pixels that are looked at; four times what is shown, so that shrinking can smooth them


def thinned(pixels: np.ndarray) -> np.ndarray:
    """Only some rows and columns of a large image, so that any image takes little time to draw."""
    step = max(1, max(pixels.shape[:2]) // _LONGEST_SIDE)
    return pixels[::step, ::step]


def to_picture(pixels: np.ndarray, bounds: tuple[Level, Level] | None = None, *, stretch: bool = False) -> Image.Image:
    """Values other than uint8 are spread over their `bounds`, or else over their own range."""
    pixels = thinned(pixels)
    if stretch or pixels.dtype != np.uint8:
        pixels = np.nan_to_num(pixels.astype(np.float64))
        low, high = np.array(bounds or (pixels.min(), pixels.max()))
        pixels = np.clip((pixels - low) / np.where(high > low, high - low, 1) * 255 + 0.5, 0, 255).astype(np.uint8)
    if pixels.ndim == 3:
        pixels = pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., 0]
    return Image.fromarray(pixels).convert("RGB")


def fitted(picture: Image.Image, side: int) -> Image.Image:
    """A small image is enlarged without smoothing, so that it shows the pixels that the model gets."""
    scale = side / max(picture.size)
    size = (max(1, round(picture.width * scale)), max(1, round(picture.height * scale)))
    return picture.resize(size, Image.Resampling.NEAREST if scale > 1 else Image.Resampling.LANCZOS)
