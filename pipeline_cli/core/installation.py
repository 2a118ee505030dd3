"""Which of its two distributions pipe was installed as: the complete one, or the slim one without TensorFlow."""

from __future__ import annotations

import contextlib
import functools
from importlib import metadata

# Runs and the store's keys give pipe's version under this name for both, since the code is the same.
COMPLETE = "pipeline-cli"
SLIM = "pipeline-cli-slim"


@functools.cache
def own_distribution() -> metadata.Distribution | None:
    """None where the package is only on the Python path."""
    for name in (COMPLETE, SLIM):
        with contextlib.suppress(metadata.PackageNotFoundError):
            return metadata.distribution(name)
    return None


def own_version() -> str:
    distribution = own_distribution()
    return distribution.version if distribution else "unknown"


def requirement_for(extra: str) -> str:
    """What to ask pip for, to add this extra to the installed distribution."""
    distribution = own_distribution()
    if distribution is None or distribution.name == COMPLETE:
        # It has no extra for TensorFlow or LightGBM, which are among its dependencies.
        return COMPLETE if extra in ("tensorflow", "trees") else f"{COMPLETE}[{extra}]"
    # On the slim one, an extra that brings TensorFlow says so in its name.
    if f"tensorflow-{extra}" in distribution.metadata.get_all("Provides-Extra", []):
        extra = f"tensorflow-{extra}"
    return f"{SLIM}[{extra}]"
