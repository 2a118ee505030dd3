"""Where a command writes: on a disk or in a bucket."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path

from pipeline_cli.io.locations.addresses import absolute
from pipeline_cli.io.locations.mirrors import mirrored


@contextlib.contextmanager
def output_path(output: str | None) -> Iterator[Path | None]:
    """A path for the file. What is there already is fetched first, since it may be something to keep."""
    if output is None:
        yield None
        return
    with mirrored(output, writes=True) as mirror:
        mirror.fetch(lambda _: False)
        yield mirror.path


def shown_address(address: str) -> str:
    return absolute(address) if "://" in address else str(Path(address))
