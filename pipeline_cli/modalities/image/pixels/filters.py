"""Blurring an image, and taking its colour away. An alpha channel keeps its values in the latter."""

from __future__ import annotations

import math

import numpy as np

from pipeline_cli.core.opencv import cv2
from pipeline_cli.modalities.image.pixels.opencv import in_type, is_native, with_axes_of
from pipeline_cli.modalities.image.pixels.recoloring import LUMA

_REACH = 3  # standard deviations; under 0.3% of a Gaussian lies beyond
_GREYING = np.array([LUMA] * 3)


def blurred(image: np.ndarray, sigma: float, widest: int | None, out: np.ndarray | None = None) -> np.ndarray:
    """With a Gaussian, whose window is at most `widest` pixels across. Edges are mirrored, as torchvision does."""
    side = 2 * math.ceil(_REACH * sigma) + 1
    window = (min(side, widest or side),) * 2
    if not image.size:
        return image
    if is_native(image):
        return with_axes_of(image, cv2.GaussianBlur(image, window, sigma, out))
    planes = np.atleast_3d(image).transpose(2, 0, 1).astype(np.float64, order="C")
    values = np.stack([cv2.GaussianBlur(plane, window, sigma) for plane in planes], -1)
    return in_type(values, image.dtype).reshape(image.shape)


def greyed(image: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """With its luma in all three colours. An image of one channel is grey already."""
    if image.shape[2:] in ((), (1,)) or not image.size:
        return image
    if image.shape[2] == 4:
        return np.dstack([greyed(np.ascontiguousarray(image[..., :3])), image[..., 3]])
    if image.shape[2] != 3:
        raise ValueError(f"an image of {image.shape[2]} channels has no red, green and blue")
    if image.dtype == np.uint8:
        return cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB, out)
    if is_native(image):
        return cv2.transform(image, _GREYING, out)
    return in_type(cv2.transform(image.astype(np.float64), _GREYING), image.dtype)
