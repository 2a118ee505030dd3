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


def unpacked(
    address: str, stamp: str, store: Store, opener: Opener, check_at_end: Callable[[], None] = lambda: None
) -> np.ndarray:
    """The stream's bytes. If `check_at_end` raises, nothing is kept. Raises EOFError for a bad file."""

    def pieces() -> Iterator[bytes]:
        with opener() as stream:
            yield from iter(lambda: stream.read(2**24), b"")

    return stored_pieces(address, stamp, store, pieces, check_at_end)


def stored_pieces(
    address: str,
    stamp: str,
    store: Store,
    pieces: Callable[[], Iterator[bytes]],
    check_at_end: Callable[[], None] = lambda: None,
) -> np.ndarray:
    """The same, for bytes that come in pieces."""

    def unpack(draft: Draft) -> dict[str, Any]:
        for piece in _with_errors_told_apart(pieces()):
            draft.append("bytes", np.frombuffer(piece, np.uint8), by_block=True)
        check_at_end()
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
