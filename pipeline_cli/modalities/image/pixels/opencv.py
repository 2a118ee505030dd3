"""Which arrays OpenCV takes as they are, and the way back from those that it gives."""

from __future__ import annotations

from typing import Any

import numpy as np

from pipeline_cli.core.fields import Field

_TYPES = frozenset(map(np.dtype, ("uint8", "uint16", "int16", "float32", "float64")))


def is_native(image: np.ndarray) -> bool:
    """Whether OpenCV takes its type and its number of channels."""
    return image.dtype in _TYPES and (image.ndim == 2 or image.shape[2] <= 4)


def is_plain_rgb(field: Field) -> bool:
    """Whether all of a field's images go to OpenCV and back as they are. A look at each would hold the GIL."""
    return field.dtype == "uint8" and field.is_static and field.sizes[2:] == (3,) and 0 not in field.sizes


def with_axes_of(image: np.ndarray, result: np.ndarray) -> np.ndarray:
    """OpenCV leaves out the axis of a single channel."""
    return result if result.ndim == image.ndim else result[..., None]


def in_type(values: np.ndarray, dtype: Any) -> np.ndarray:
    """Floats back in an image's own type, rounded if that is an integer."""
    if dtype.kind in "iu":
        values = np.clip(np.rint(values), np.iinfo(dtype).min, np.iinfo(dtype).max)
    return values.astype(dtype, copy=False)
