"""Copies images out of a view that puts their channels first."""

from __future__ import annotations

import numpy as np

from pipeline_cli.core.opencv import cv2

_FEWEST_VALUES = 2**14  # in an image; for smaller ones, a call for each costs more than it saves


def is_worth_splitting(view: np.ndarray) -> bool:
    """Whether it is [..., channels, height, width] of interleaved pixels, which OpenCV splits faster than NumPy."""
    if view.dtype != np.uint8 or view.ndim < 3:
        return False
    channels, height, width = view.shape[-3:]
    is_interleaved = view.strides[-3:] == (1, width * channels, channels)
    return is_interleaved and channels in (3, 4) and channels * height * width >= _FEWEST_VALUES


def split(view: np.ndarray, out: np.ndarray) -> np.ndarray:
    """Copies one image that is worth splitting."""
    cv2.split(view.transpose(1, 2, 0), list(out))
    return out


def copy_planes(view: np.ndarray, out: np.ndarray) -> np.ndarray:
    """Copies any number of images of any type."""
    if is_worth_splitting(view):
        for index in np.ndindex(view.shape[:-3]):
            split(view[index], out[index])
    else:
        out[...] = view
    return out
