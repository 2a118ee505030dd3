"""One NumPy array, as `numpy.save` writes it."""

from __future__ import annotations

import io
from collections.abc import Iterable
from typing import Any

import numpy as np


def decode(content: bytes) -> np.ndarray:
    if not content.startswith(np.lib.format.MAGIC_PREFIX):
        raise ValueError("this is not a NumPy array file")
    try:
        return np.asarray(np.load(io.BytesIO(content), allow_pickle=False))
    except EOFError as error:
        raise ValueError(str(error)) from None


def common_type(arrays: Iterable[Any]) -> dict[str, Any] | None:
    """The type of the first array of numbers, with the dimensions that all of them agree on."""
    found = [(it.dtype.name, it.shape) for it in arrays if isinstance(it, np.ndarray) and it.dtype.kind in "biuf"]
    if not found:
        return None
    axes = zip(*(shape for _, shape in found if len(shape) == len(found[0][1])), strict=True)
    return {"dtype": found[0][0], "shape": [axis[0] if len(set(axis)) == 1 else None for axis in axes]}
