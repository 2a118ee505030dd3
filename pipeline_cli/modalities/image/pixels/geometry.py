"""Mirroring and turning."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from pipeline_cli.core import buffers
from pipeline_cli.core.opencv import cv2
from pipeline_cli.modalities.image.pixels.opencv import in_type, is_native, with_axes_of

_BORDERS = {"reflect": cv2.BORDER_REFLECT, "nearest": cv2.BORDER_REPLICATE, "constant": cv2.BORDER_CONSTANT}


def flipped(image: np.ndarray, rows: bool, columns: bool, out: np.ndarray | None = None) -> np.ndarray:
    if not (rows or columns):
        return image
    if is_native(image) and image.size:
        flip_code = -1 if rows and columns else int(columns)
        return with_axes_of(image, cv2.flip(image, flip_code, out))
    return image[:: -1 if rows else 1, :: -1 if columns else 1]


def mirrored_rgb(image: np.ndarray, is_mirrored: bool, out: np.ndarray | None) -> np.ndarray:
    """From left to right, for an image that OpenCV is known to take as it is."""
    if not is_mirrored:
        return image
    return cv2.flip(image, 1, np.empty(image.shape, image.dtype) if out is None else out)


def upright(image: np.ndarray, orientation: int) -> np.ndarray:
    """By the EXIF tag's number."""
    if orientation not in (5, 6, 7, 8):
        return flipped(image, orientation in (3, 4), orientation in (2, 3))
    out = buffers.empty((image.shape[1], image.shape[0], *image.shape[2:]), image.dtype)
    turn = cv2.ROTATE_90_COUNTERCLOCKWISE if orientation in (7, 8) else cv2.ROTATE_90_CLOCKWISE
    turned = with_axes_of(image, cv2.rotate(image, turn, out))
    return flipped(turned, False, orientation in (5, 7))


def rotated(
    image: np.ndarray, angle: float, fill: str, *, is_mask: bool, blank: int = 0, out: np.ndarray | None = None
) -> np.ndarray:
    """Anticlockwise about the centre, by an angle in radians."""
    sin, cos, x, y = math.sin(angle), math.cos(angle), (image.shape[1] - 1) / 2, (image.shape[0] - 1) / 2
    matrix = np.array([[cos, -sin, x - cos * x + sin * y], [sin, cos, y - sin * x - cos * y]])
    return warped(image, matrix, fill, is_mask=is_mask, blank=blank, out=out)


def warped(
    image: np.ndarray,
    matrix: np.ndarray,
    fill: str,
    *,
    is_mask: bool,
    blank: float = 0,
    out: np.ndarray | None = None,
    size: Sequence[int] | None = None,
) -> np.ndarray:
    """The matrix gives the place that each pixel comes from. `blank` is the constant fill, and `size` the result's."""
    height, width = size or image.shape[:2]
    flags = cv2.WARP_INVERSE_MAP | (cv2.INTER_NEAREST if is_mask else cv2.INTER_LINEAR)

    def warp(plane: np.ndarray, into: np.ndarray | None = None) -> np.ndarray:
        try:
            return cv2.warpAffine(plane, matrix, (width, height), into, flags, _BORDERS[fill], (blank,) * 4)
        except cv2.error:
            raise ValueError(f"an image of {image.shape[0]} x {image.shape[1]} cannot be rotated") from None

    if is_native(image):
        return with_axes_of(image, warp(image, out))
    planes = np.atleast_3d(image).transpose(2, 0, 1).astype(np.float64 if is_mask else np.float32, order="C")
    return in_type(np.stack(list(map(warp, planes)), -1), image.dtype).reshape(height, width, *image.shape[2:])
