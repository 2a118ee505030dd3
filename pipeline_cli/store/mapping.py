"""Files as arrays."""

from __future__ import annotations

import os

import numpy as np

# Smaller files are read, since a process may hold only some 65,000 mappings.
_SMALLEST_MAPPED = 2**18


def map_bytes(path: str | os.PathLike[str]) -> np.ndarray:
    """The file's bytes. Arrow's mapping, unlike NumPy's, does not hold a descriptor open."""
    if os.path.getsize(path) < _SMALLEST_MAPPED:
        return np.fromfile(path, np.uint8)
    import pyarrow as pa

    with pa.memory_map(os.fspath(path)) as file:
        return np.frombuffer(file.read_buffer(), np.uint8)
