"""Keys that change whenever the things behind them do."""

from __future__ import annotations

import functools
import hashlib
import json
import os
from collections.abc import Iterable

import numpy as np


def digest(*parts: object) -> str:
    """A key for values that JSON can hold."""
    return hashlib.sha256(json.dumps(parts, default=str).encode()).hexdigest()[:32]


def stamp_file(path: str) -> str:
    """The file's state, found without reading it."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return "absent"
    # The change time catches an edit that restored the modification time, as `cp -p` does.
    return f"{status.st_size},{status.st_mtime_ns},{status.st_ctime_ns}"


def stamp_files(paths: Iterable[str]) -> str:
    """A key for the files' names and states."""
    state = hashlib.sha256()
    for path in paths:
        state.update(os.fsencode(f"{path}\0{stamp_file(path)}\0"))
    return state.hexdigest()[:32]


def library_versions(*names: str) -> dict[str, str | None]:
    return {name: _version(name) for name in names}


@functools.cache
def _version(library: str) -> str | None:
    from importlib import metadata

    try:
        return metadata.version(library)
    except metadata.PackageNotFoundError:
        return None


def digest_array(array: np.ndarray) -> str:
    return hashlib.sha256(np.ascontiguousarray(array).data).hexdigest()[:32]
