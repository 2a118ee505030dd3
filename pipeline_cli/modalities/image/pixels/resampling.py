"""Resizing with `tf.image.resize`'s definitions, in the fastest library that has each.

`forms/resampling.py` must give the same pixels, and so follows each choice of library here.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np
from PIL import Image

from pipeline_cli.core.opencv import cv2
from pipeline_cli.modalities.image.pixels.opencv import in_type, is_native, with_axes_of


def _keys_cubic(x: np.ndarray) -> np.ndarray:
    return np.where(x < 1, (1.5 * x - 2.5) * x * x + 1, ((-0.5 * x + 2.5) * x - 4) * x + 2)


# Each filter's reach, and its weight at a distance within that.
_FILTERS: dict[str, tuple[int, Callable[[np.ndarray], np.ndarray]]] = {
    "bilinear": (1, lambda x: 1 - x),
    "bicubic": (2, _keys_cubic),
    "lanczos3": (3, lambda x: np.sinc(x) * np.sinc(x / 3)),
}
_IN_PILLOW = {
    "bilinear": Image.Resampling.BILINEAR,
    "bicubic": Image.Resampling.BICUBIC,
    "lanczos3": Image.Resampling.LANCZOS,
}


def resized(
    image: np.ndarray, height: int, width: int, method: str, antialias: bool, out: np.ndarray | None = None
) -> np.ndarray:
    old_height, old_width = image.shape[:2]
    if not image.size:
        raise ValueError("the image has no pixels")
    if (old_height, old_width) == (height, width):
        return image
    if method == "nearest":
        return image.take(_nearest(old_height, height), 0).take(_nearest(old_width, width), 1)
    shrinks = old_height >= height and old_width >= width
    if is_native(image) and ((method == "bilinear" and not antialias) or (method == "area" and shrinks)):
        interpolation = cv2.INTER_AREA if method == "area" else cv2.INTER_LINEAR
        return with_axes_of(image, cv2.resize(image, (width, height), out, 0, 0, interpolation))
    if antialias and shrinks and image.dtype == np.uint8 and image.shape[2:] in ((), (1,), (3,)):
        picture = Image.fromarray(image[..., 0] if image.shape[2:] == (1,) else image)
        return with_axes_of(image, np.asarray(picture.resize((width, height), _IN_PILLOW[method])))
    rows = _filtered(image, *_taps(old_height, height, method, antialias))
    columns = _filtered(np.ascontiguousarray(rows.swapaxes(0, 1)), *_taps(old_width, width, method, antialias))
    return np.ascontiguousarray(in_type(columns, image.dtype).swapaxes(0, 1))


def resizing_matrix(old: int, new: int) -> np.ndarray:
    """The antialiased bilinear resize of one axis, as [old, new] weights."""
    lines, weights = _taps(old, new, "bilinear", antialias=True)
    matrix = np.zeros((old, new), np.float32)
    np.add.at(matrix, (lines, np.arange(new)), weights)
    return matrix


@functools.lru_cache(1024)
def _nearest(old: int, new: int) -> np.ndarray:
    centres = (np.arange(new, dtype=np.float32) + np.float32(0.5)) * (np.float32(old) / np.float32(new))
    return np.minimum(centres.astype(np.int64), old - 1)


@functools.lru_cache(256)
def _taps(old: int, new: int, method: str, antialias: bool) -> tuple[np.ndarray, np.ndarray]:
    """For each tap, the line that each new line takes from it, and with what weight."""
    scale = old / new
    centres, stretch = (np.arange(new) + 0.5) * scale, max(scale, 1) if antialias else 1
    if method == "area":
        reach = (scale + 1) / 2
    else:
        radius, weight_at = _FILTERS[method]
        reach = radius * stretch
    lines = np.ceil(centres - reach - 0.5).astype(np.int64) + np.arange(int(2 * reach) + 1)[:, None]
    distances = np.abs(lines + 0.5 - centres)
    weights = np.minimum(reach - distances, min(scale, 1)) if method == "area" else weight_at(distances / stretch)
    weights = np.where((distances < reach) & (lines >= 0) & (lines < old), weights, 0)
    used = weights.any(1)
    return lines[used].clip(0, old - 1), (weights[used] / weights.sum(0)).astype(np.float32)


def _filtered(image: np.ndarray, lines: np.ndarray, weights: np.ndarray) -> np.ndarray:
    total = np.zeros((lines.shape[1], *image.shape[1:]), np.float32)
    for chosen, weight in zip(lines, weights, strict=True):
        total += image[chosen] * weight.reshape(-1, *[1] * (image.ndim - 1))
    return total
