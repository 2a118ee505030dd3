"""Keys that change whenever the things behind them do."""

from __future__ import annotations

import functools
import hashlib
import json
from importlib import metadata

import numpy as np

from pipeline_cli.core.installation import COMPLETE, own_version


def digest(*parts: object) -> str:
    """A key for values that JSON can hold."""
    return hashlib.sha256(json.dumps(parts, default=str).encode()).hexdigest()[:32]


def library_versions(*names: str) -> dict[str, str | None]:
    return {name: _version(name) for name in names}


@functools.cache
def _version(library: str) -> str | None:
    if library == COMPLETE:
        return own_version()
    try:
        return metadata.version(library)
    except metadata.PackageNotFoundError:
        return None


def digest_array(array: np.ndarray) -> str:
    return hashlib.sha256(np.ascontiguousarray(array).data).hexdigest()[:32]
