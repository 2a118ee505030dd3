"""Keys that change whenever the things behind them do."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterable

import numpy as np


def digest(*parts: object) -> str:
    """A key for values that JSON can hold."""
    return hashlib.sha256(json.dumps(parts, default=str).encode()).hexdigest()[:32]


def stamp_files(paths: Iterable[str]) -> str:
    """A key for the files' names and states, found without reading them."""
    state = hashlib.sha256()
    for path in paths:
        try:
            status = os.stat(path)
            # The change time catches an edit that restored the modification time, as `cp -p` does.
            stamp = f"{status.st_size},{status.st_mtime_ns},{status.st_ctime_ns}"
        except (OSError, ValueError):
            stamp = "absent"
        state.update(os.fsencode(f"{path}\0{stamp}\0"))
    return state.hexdigest()[:32]


def digest_array(array: np.ndarray) -> str:
    return hashlib.sha256(np.ascontiguousarray(array).data).hexdigest()[:32]
