"""Recovers the values that a mask was drawn with, where JPEG or smoothed edges have blurred them.

Pixels here are uint8 [height, width, 3], and a grey level is a colour with three equal parts.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

import numpy as np

from pipeline_cli.core.opencv import cv2

Color = tuple[int, ...]
_PACKING = np.array([2**16, 2**8, 1], np.int32)
# RGB to brightness and two colour differences. Brightness counts double, since JPEG keeps it at twice the resolution.
_WEIGHTED_YCBCR = np.array([[0.598, 1.174, 0.228], [-0.1687, -0.3313, 0.5], [0.5, -0.4187, -0.0813]])
# A pixel is inside a region if its square of 5 x 5 varies by no more than this many levels.
_WINDOW = np.ones((5, 5), np.uint8)
_FLAT_LEVELS = 4
# A square that is larger than JPEG's blocks of 8 x 8.
_PAST_A_BLOCK = np.ones((9, 9), np.uint8)
# Levels below this may be the numbers of classes.
_MOST_NUMBERED = 64
# In levels: the furthest that compression moves the inside of a region from the colour that it was drawn with.
_DRIFT = 16
# In levels: a pixel this far from every known colour is no ringing around an edge.
_BEYOND_RINGING = 128


def snapped(pixels: np.ndarray, colors: list[Color]) -> np.ndarray:
    """For each pixel, the index of the nearest of the colours."""
    if all(len(set(color)) == 1 for color in colors):
        # Among greys only brightness counts, and a table of its levels is many times faster.
        by_level = np.abs(np.arange(256)[:, None] - np.array(colors)[:, 0]).argmin(1)
        return np.asarray(by_level[cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)])
    distinct, places = np.unique(pixels @ _PACKING, return_inverse=True)
    found = (distinct[:, None] // _PACKING % 256) @ _WEIGHTED_YCBCR.T
    known = np.array(colors) @ _WEIGHTED_YCBCR.T
    # The squared distances, less a term that is the same for all the colours.
    nearest = ((known**2).sum(1) - 2 * found @ known.T).argmin(1)
    return np.asarray(nearest[places].reshape(pixels.shape[:2]))


def unlisted_region(pixels: np.ndarray, colors: list[Color], nearest: np.ndarray) -> tuple[int, int] | None:
    """The row and column of a pixel inside a region of none of the colours. `nearest` is what `snapped` gave."""
    known = np.array(colors, np.int16)
    gaps = np.abs(known[:, None] - known).max(-1)
    allowed = min(_DRIFT, gaps[gaps > 0].min(initial=255) // 2)
    is_far = _largest_channel(cv2.absdiff(pixels, known.astype(np.uint8).take(nearest, axis=0))) > allowed
    if not is_far.any():
        return None
    inside = np.argwhere(cv2.erode(is_far.view(np.uint8), _WINDOW).view(bool) & _is_flat(pixels))
    return (int(inside[0, 0]), int(inside[0, 1])) if len(inside) else None


def _is_flat(pixels: np.ndarray) -> np.ndarray:
    """Which pixels lie inside a region of one colour."""
    return _largest_channel(cv2.morphologyEx(pixels, cv2.MORPH_GRADIENT, _WINDOW)) <= _FLAT_LEVELS


def is_grey(colors: np.ndarray) -> bool:
    """Whether the pixels or colours have no more tint than compression gives."""
    return all(np.abs(colors[..., 0].astype(np.int16) - colors[..., other]).max() <= _DRIFT for other in (1, 2))


def drawn_colors(masks: Iterable[np.ndarray]) -> list[Color]:
    """The colours that the masks were drawn with, in order. They are told from the insides of regions."""
    counts: Counter[int] = Counter()
    numbers: set[int] = set()
    brightest: Color = (0, 0, 0)
    for pixels in masks:
        distinct, sizes = np.unique(pixels[_is_flat(pixels)] @ _PACKING, return_counts=True)
        counts.update(dict(zip(distinct.tolist(), sizes.tolist(), strict=True)))
        numbers.update(_class_numbers(pixels))
        listed = pixels.reshape(-1, 3)
        brightest = max(brightest, tuple(listed[listed.sum(1).argmax()].tolist()), key=sum)
    colors: list[Color] = [(level,) * 3 for level in range(max(numbers) + 1)] if _are_dense(numbers) else []
    for packed, _ in counts.most_common():
        color = tuple(packed.to_bytes(3))
        if _distance(color, colors) > _DRIFT:
            colors.append(color)
    # Thin lines, such as cracks or vessels, have no inside.
    if len(colors) < 2 and _distance(brightest, colors) > _BEYOND_RINGING:
        colors.append(brightest)
    return sorted(colors)


def _class_numbers(pixels: np.ndarray) -> list[int]:
    """The low levels of grey that fill more than one of JPEG's blocks exactly, as no artefact does."""
    is_solid = _largest_channel(cv2.morphologyEx(pixels, cv2.MORPH_GRADIENT, _PAST_A_BLOCK)) == 0
    level = pixels[..., 0]
    is_number = (level < _MOST_NUMBERED) & (level == pixels[..., 1]) & (level == pixels[..., 2])
    return list(np.unique(level[is_solid & is_number]).tolist())


def _are_dense(numbers: set[int]) -> bool:
    """Whether the levels count classes from 0, and so lie too close together to be told apart by their distance."""
    return len(numbers) > 1 and len(numbers) > max(numbers) / 3


def _distance(color: Color, others: list[Color]) -> int:
    """To the nearest of the others, in the channel that differs most."""
    return min((max(abs(a - b) for a, b in zip(color, other, strict=True)) for other in others), default=256)


def _largest_channel(pixels: np.ndarray) -> np.ndarray:
    """Several times faster than `max` along the last axis."""
    return np.asarray(np.maximum(np.maximum(pixels[..., 0], pixels[..., 1]), pixels[..., 2]))
