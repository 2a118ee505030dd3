"""The array in the bytes of a `.npy` file. Nothing is allocated on the word of its header, and nothing is unpickled."""

from __future__ import annotations

import ast
import math
import re

import numpy as np

from pipeline_cli.core import limits
from pipeline_cli.core.wording import size_text


def array_view(data: np.ndarray) -> tuple[np.ndarray, int]:
    """The array, without a copy, and the number of bytes that follow it. Raises ValueError with the cause."""
    shape, fortran, dtype, start = _header(data)
    if dtype.hasobject:
        raise ValueError("it holds pickled Python objects, which are never loaded; save numbers or strings instead")
    size = math.prod(shape) * dtype.itemsize
    if start + size > len(data):
        raise ValueError(f"the file is too short for an array of shape {list(shape)}")
    # Rows of no bytes need no room in the file, but each takes some once it is a record.
    if not size and math.prod(shape[: shape.index(0)] if 0 in shape else shape) > limits.EMPTY_ARRAY_ROWS:
        raise ValueError(f"its header claims the shape {list(shape)}, but it holds no data")
    return np.ndarray(shape, dtype, data, start, order="F" if fortran else "C"), len(data) - start - size


def _header(data: np.ndarray) -> tuple[tuple[int, ...], bool, np.dtype, int]:
    """The shape, whether it is in Fortran's order, the dtype, and where the data starts.

    NumPy's public readers stop at version 2, and names that are not Latin need version 3.
    """
    if len(data) < 12 or data[:6].tobytes() != np.lib.format.MAGIC_PREFIX:
        raise ValueError("this is not a NumPy array file")
    version = data[6]
    first = 10 if version == 1 else 12
    length = int.from_bytes(data[8:first].tobytes(), "little")
    if length > limits.NPY_HEADER_BYTES:
        raise ValueError(f"the array's header is over the limit of {size_text(limits.NPY_HEADER_BYTES)}")
    try:
        text = data[first : first + length].tobytes().decode("utf-8" if version >= 3 else "latin-1")
        # Python 2 wrote a long integer as 3L.
        header = ast.literal_eval(re.sub(r"(?<=\d)L(?=[,)])", "", text))
        shape = tuple(header["shape"])
        if not all(type(size) is int and size >= 0 for size in shape):
            raise ValueError(shape)
        return shape, header["fortran_order"], np.lib.format.descr_to_dtype(header["descr"]), first + length
    except (SyntaxError, ValueError, TypeError, LookupError, OverflowError, RecursionError, MemoryError):
        raise ValueError("the array's header is damaged") from None
