"""Lays an image's transparent pixels on a colour."""

from __future__ import annotations

import numpy as np

# In 8-bit levels. An image that varies by no more than this looks like one colour.
_FAINTEST = 8


def on_ground(rgba: np.ndarray, ground: tuple[int, ...]) -> np.ndarray:
    """Blends uint8 or uint16 RGBA pixels with an 8-bit colour, to the nearest level. The result is opaque RGBA."""
    top = np.iinfo(rgba.dtype).max
    if rgba[..., 3].min() == top:
        return rgba
    # Twice the bits hold the product of two samples.
    wide = np.uint16 if rgba.dtype == np.uint8 else np.uint32
    alpha = rgba[..., 3].astype(wide)
    clear = top - alpha
    blended = np.full_like(rgba, top)
    for channel, level in enumerate(ground):
        blended[..., channel] = (rgba[..., channel] * alpha + level * (top // 255) * clear + top // 2) // top
    return blended


def vanishes_on(rgba: np.ndarray, ground: tuple[int, ...] | None) -> bool:
    """Whether an 8-bit drawing shows as one colour on this ground, or with its alpha dropped if there is none."""
    shown = rgba if ground is None else on_ground(rgba, ground)
    has_shape = np.ptp(rgba[..., 3]) > _FAINTEST
    return bool(has_shape and all(np.ptp(shown[..., channel]) <= _FAINTEST for channel in range(3)))
