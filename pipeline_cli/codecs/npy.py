"""One NumPy array, as `numpy.save` writes it."""

from __future__ import annotations

import io

import numpy as np


def decode(content: bytes) -> np.ndarray:
    if not content.startswith(np.lib.format.MAGIC_PREFIX):
        raise ValueError("this is not a NumPy array file")
    try:
        return np.asarray(np.load(io.BytesIO(content), allow_pickle=False))
    except EOFError as error:
        raise ValueError(str(error)) from None
