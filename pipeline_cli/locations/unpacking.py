"""Compressed streams, and their content in the store for readers that must seek."""

from __future__ import annotations

import bz2
import gzip
import io
import lzma
from collections.abc import Callable, Iterator
from typing import IO, Any

import numpy as np

from pipeline_cli.diagnostics import shown_path
from pipeline_cli.locations.failures import FILE_ERRORS
from pipeline_cli.store.entries import FORMAT_VERSION, Draft
from pipeline_cli.store.fingerprints import digest
from pipeline_cli.store.store import Store
from pipeline_cli.wording import error_text

_MAGIC_NUMBERS = {b"\x1f\x8b": ".gz", b"\xfd7zXZ\0": ".xz", b"\x28\xb5\x2f\xfd": ".zst"}
_MAGIC_NUMBERS |= {b"BZh%d1AY&" % level: ".bz2" for level in range(1, 10)}


def compression_by_content(head: bytes) -> str | None:
    """Browsers unpack a `.tar.gz` and keep its name, and some tools pack a `.tar`."""
    return next((suffix for mark, suffix in _MAGIC_NUMBERS.items() if head.startswith(mark)), None)


def decompressed(packed: IO[bytes], compression: str) -> IO[bytes]:
    """Closing it closes the packed stream."""
    if compression == ".zst":
        import pyarrow as pa

        return io.BufferedReader(_ClosingBoth(pa.CompressedInputStream(packed, "zstd"), packed))
    opener: Any = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}[compression]
    return io.BufferedReader(_ClosingBoth(opener(packed), packed))


class _ClosingBoth(io.RawIOBase):
    def __init__(self, stream: Any, packed: IO[bytes]) -> None:
        self._stream, self._packed = stream, packed

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        # One read at a time, so that all that precedes a fault is given.
        data = self._stream.read1(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def close(self) -> None:
        self._stream.close()
        self._packed.close()
        super().close()


def unpacked(
    address: str, stamp: str, store: Store, opener: Callable[[], IO[bytes]], check: Callable[[int], None]
) -> np.ndarray:
    """`check` is given the size so far, and once more at the end. It may raise. Raises EOFError for a bad file."""

    def unpack(draft: Draft) -> dict[str, Any]:
        size = 0
        for piece in _pieces(opener):
            size += len(piece)
            check(size)
            draft.append("bytes", np.frombuffer(piece, np.uint8), by_block=True)
        return {}

    key = digest(FORMAT_VERSION, "unpacked", address, stamp)
    return store.remember(key, f"{shown_path(address)}, unpacked", unpack).arrays["bytes"]


def _pieces(opener: Callable[[], IO[bytes]]) -> Iterator[bytes]:
    """The last is empty."""
    try:
        with opener() as stream:
            yield from iter(lambda: stream.read(2**24), b"")
    except FILE_ERRORS as error:
        # The store would take an OSError for a fault of its own disk.
        raise EOFError(error_text(error)) from None
    yield b""
