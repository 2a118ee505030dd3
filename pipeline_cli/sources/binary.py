"""What the sources that read records straight from a file's bytes share."""

from __future__ import annotations

from typing import Any

import numpy as np

from pipeline_cli.diagnostics import shown_path
from pipeline_cli.sources.base import FILE_ERRORS
from pipeline_cli.sources.paths import is_gzipped, open_bytes
from pipeline_cli.store.entries import Draft
from pipeline_cli.store.fingerprints import digest, stamp_files
from pipeline_cli.store.mapping import map_bytes
from pipeline_cli.store.shelf import Store


def file_bytes(file: str, store: Store) -> np.ndarray:
    """The file's bytes, mapped. A gzip file cannot seek, so it is unpacked into the store once."""
    if not is_gzipped(file):
        return map_bytes(file)

    def unpack(draft: Draft) -> dict[str, Any]:
        draft.append("bytes", np.zeros(0, np.uint8))
        with open_bytes(file) as stream:
            while piece := _read(stream):
                draft.append("bytes", np.frombuffer(piece, np.uint8))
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
