"""Files as their readers want them: with any compression that their names tell of undone."""

from __future__ import annotations

import functools
import io
from collections.abc import Iterator
from typing import IO

import numpy as np

from pipeline_cli.io.locations.access import check_stamps, content_of, current_stamps, open_file, packed_size
from pipeline_cli.io.locations.addresses import compression_of
from pipeline_cli.io.locations.contents import ArrayContent, Content
from pipeline_cli.io.locations.decompression import decompressed
from pipeline_cli.io.locations.lookup_cache import lookup_cache
from pipeline_cli.io.locations.unpacking import pieces_of, unpacked


def is_compressed(address: str) -> bool:
    return compression_of(address) is not None


def open_bytes(address: str) -> IO[bytes]:
    """It need not be able to seek."""
    return open_unpacked(address, compression_of(address))


def open_unpacked(address: str, compression: str | None) -> IO[bytes]:
    """For a file whose name need not tell its compression."""
    if not compression:
        return open_file(address)
    return decompressed(functools.partial(open_file, address), compression, address, packed_size(address))


def open_text(address: str, encoding: str) -> IO[str]:
    """Any line ending reads as a newline. Bytes that do not decode become lone surrogates, for the reader to place."""
    return io.TextIOWrapper(open_bytes(address), "utf-8-sig" if encoding == "utf-8" else encoding, "surrogateescape")


def seekable_content(address: str) -> Content:
    return ArrayContent(stored_bytes(address)) if is_compressed(address) else content_of(address)


def open_seekable(address: str) -> IO[bytes]:
    return seekable_content(address).open()


def stored_bytes(address: str) -> np.ndarray:
    """For a file that cannot be mapped where it lies, so is written to the store once."""
    stamps = current_stamps([address])

    def pieces() -> Iterator[bytes]:
        yield from pieces_of(functools.partial(open_bytes, address))
        check_stamps(stamps)

    return unpacked(address, stamps[address], lookup_cache().store, pieces)
