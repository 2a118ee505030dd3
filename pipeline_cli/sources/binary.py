"""What the sources that read records straight from a file's bytes share."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any

import numpy as np

from pipeline_cli.diagnostics import shown_path
from pipeline_cli.sources.base import FILE_ERRORS, watch_files
from pipeline_cli.sources.paths import is_gzipped, open_bytes
from pipeline_cli.store.entries import Draft
from pipeline_cli.store.fingerprints import digest, stamp_files
from pipeline_cli.store.mapping import source_bytes
from pipeline_cli.store.shelf import Store


def total_size(files: Iterable[str]) -> int:
    return sum(os.path.getsize(file) for file in files if os.path.isfile(file))


def file_bytes(file: str, source_size: int, store: Store) -> np.ndarray:
    """A gzip file cannot seek, so it is unpacked into the store once."""
    if not is_gzipped(file):
        return source_bytes(file, source_size)
    check_unchanged = watch_files([file])

    def unpack(draft: Draft) -> dict[str, Any]:
        draft.append("bytes", np.zeros(0, np.uint8))
        with open_bytes(file) as stream:
            while piece := _read(stream):
                draft.append("bytes", np.frombuffer(piece, np.uint8))
        check_unchanged()
        return {}

    return store.remember(digest("unpacked", stamp_files([file])), f"{shown_path(file)}, unpacked", unpack).arrays[
        "bytes"
    ]


def _read(stream: Any) -> bytes:
    try:
        return bytes(stream.read(2**24))
    except FILE_ERRORS as error:
        # The store would take an OSError for a fault of its own disk.
        raise EOFError(error) from None
