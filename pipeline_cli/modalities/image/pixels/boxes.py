"""Where points go when an image changes, and the boxes that go with them.

A placement is a 3 x 3 matrix on (x, y, 1), where a pixel's corners are whole numbers.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

# Of a box's left, top, right and bottom, the x and the y of each corner.
_CORNERS = np.array([[0, 1], [2, 1], [0, 3], [2, 3]])
_ROUNDING = 1e-4  # of an area, by which float32 may shrink a box that is whole


def onto(source: Sequence[int], target: Sequence[int]) -> np.ndarray:
    """Takes one window to another. Each is a top, a left, a height and a width."""
    y_scale, x_scale = target[2] / source[2], target[3] / source[3]
    y_shift, x_shift = target[0] - source[0] * y_scale, target[1] - source[1] * x_scale
    return np.array([[x_scale, 0, x_shift], [0, y_scale, y_shift], [0, 0, 1]])


def about_centre(height: int, width: int, linear: Sequence[Sequence[float]]) -> np.ndarray:
    centre, placement = np.array([width, height]) / 2, np.eye(3)
    placement[:2, :2], placement[:2, 2] = linear, centre - np.dot(linear, centre)
    return placement


def between_centres(placement: np.ndarray) -> np.ndarray:
    """As OpenCV takes it, for which a pixel's centre is whole."""
    matrix = placement[:2].copy()
    matrix[:, 2] += matrix[:, :2].sum(1) / 2 - 0.5
    return matrix


def moved(
    boxes: np.ndarray, placement: np.ndarray, height: int, width: int, least_visible: float = 0
) -> tuple[np.ndarray, np.ndarray]:
    """The upright boxes around the moved ones, cut to an image of this size, and which still have an area in it.

    That area must be at least the share `least_visible` of the moved box's.
    """
    corners = boxes[:, _CORNERS] @ placement[:2, :2].T + placement[:2, 2]
    low, high = corners.min(1), corners.max(1)
    cut = np.clip(np.hstack([low, high]), 0, (width, height) * 2).astype(np.float32)
    is_kept = (cut[:, 2:] > cut[:, :2]).all(1) & (boxes[:, 2:] != boxes[:, :2]).all(1)
    if least_visible:
        is_kept &= (cut[:, 2:] - cut[:, :2]).prod(1) >= (least_visible - _ROUNDING) * (high - low).prod(1)
    return cut[is_kept], is_kept
