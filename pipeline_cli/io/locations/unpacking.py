"""The unpacked content of a file, kept in the store for readers that must seek."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from pipeline_cli.core.diagnostics import shown_path
from pipeline_cli.core.wording import error_text
from pipeline_cli.io.locations.decompression import Opener
from pipeline_cli.io.locations.failures import FILE_ERRORS
from pipeline_cli.io.store.entries import FORMAT_VERSION, Draft
from pipeline_cli.io.store.fingerprints import digest
from pipeline_cli.io.store.store import Store

_BYTES_AT_ONCE = 2**20


def pieces_of(opener: Opener) -> Iterator[bytes]:
    """The stream is opened only once a piece is asked for."""
    with opener() as stream:
        yield from iter(lambda: stream.read(_BYTES_AT_ONCE), b"")


def unpacked(address: str, stamp: str, store: Store, pieces: Callable[[], Iterator[bytes]]) -> np.ndarray:
    """The pieces end to end. If they raise, nothing is kept. Raises EOFError for a bad file."""

    def unpack(draft: Draft) -> dict[str, Any]:
        for piece in _with_errors_told_apart(pieces()):
            draft.append("bytes", np.frombuffer(piece, np.uint8), by_block=True)
        return {}

    key = digest(FORMAT_VERSION, "unpacked", address, stamp)
    return store.remember(key, f"{shown_path(address)}, unpacked", unpack).arrays["bytes"]


def _with_errors_told_apart(pieces: Iterator[bytes]) -> Iterator[bytes]:
    """The last is empty."""
    try:
        yield from pieces
    except FILE_ERRORS as error:
        # The store would take an OSError for a fault of its own disk.
        raise EOFError(error_text(error)) from None
    yield b""
