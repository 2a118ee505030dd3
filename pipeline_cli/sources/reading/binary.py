"""Maps a file into memory, for the sources that read records straight from its bytes."""

from __future__ import annotations

import os
from collections.abc import Iterable

import numpy as np

from pipeline_cli.io.locations.access import size_of
from pipeline_cli.io.locations.compression import is_compressed, stored_bytes
from pipeline_cli.io.store.mapping import source_bytes


def total_size(files: Iterable[str]) -> int:
    return sum(map(size_of, files))


def file_bytes(file: str, source_size: int) -> np.ndarray:
    """Mapped where it lies, or else from a copy in the store. Raises one of FILE_ERRORS."""
    return source_bytes(file, source_size) if os.path.isfile(file) and not is_compressed(file) else stored_bytes(file)
