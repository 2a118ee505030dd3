"""Compressed streams, held to the limit on how far they may expand."""

from __future__ import annotations

import bz2
import contextlib
import gzip
import io
import lzma
import zlib
from collections.abc import Callable
from typing import IO, Any

from pipeline_cli.core import limits
from pipeline_cli.core.diagnostics import refusal
from pipeline_cli.core.wording import size_text
from pipeline_cli.io.locations.failures import FILE_ERRORS

# Gives a new stream of the same bytes at each call.
Opener = Callable[[], IO[bytes]]
_MAGIC_NUMBERS = {b"\x1f\x8b": ".gz", b"\xfd7zXZ\0": ".xz", b"\x28\xb5\x2f\xfd": ".zst"}
_MAGIC_NUMBERS |= {b"BZh%d1AY&" % level: ".bz2" for level in range(1, 10)}
# Enough of a file's start to hold any of those.
MAGIC_BYTES = 8
# A stream's rate of expansion is measured over this many unpacked bytes at a time.
_WINDOW_BYTES = 2**22


def compression_by_content(head: bytes) -> str | None:
    """Browsers unpack a `.tar.gz` and keep its name, and some tools pack a `.tar`."""
    return next((suffix for mark, suffix in _MAGIC_NUMBERS.items() if head.startswith(mark)), None)


def check_expansion(address: str, what: str, size: int, packed_size: int) -> None:
    """Raises PipeError if something that unpacks to `size` bytes is past the limit."""
    if size > max(limits.ARCHIVE_BYTES, limits.ARCHIVE_RATIO * packed_size):
        limit = f"{size_text(limits.ARCHIVE_BYTES)} or {limits.ARCHIVE_RATIO} times its packed size"
        sizes = f"from {size_text(packed_size)} to {size_text(size)} or more"
        hint = "If you trust it, unpack it yourself."
        raise refusal("limit-exceeded", f"{what} expands {sizes}, over the limit of {limit}", address, hint=hint)


def decompressed(opener: Opener, compression: str, address: str, packed_size: int) -> IO[bytes]:
    """The unpacked stream, whose reads raise PipeError if it expands too far. `compression` is a suffix, or `zlib`."""
    return io.BufferedReader(_LimitedStream(opener, compression, address, packed_size))


def _unpacker(packed: IO[bytes], compression: str) -> Any:
    if compression in (".zst", ".br"):
        import pyarrow as pa

        return pa.CompressedInputStream(packed, "zstd" if compression == ".zst" else "brotli")
    if compression == "zlib":
        return io.BufferedReader(_Inflated(packed))
    opener: Any = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}[compression]
    return opener(packed)


class _LimitedStream(io.RawIOBase):
    """An unpacking stream that measures the whole file as soon as a part of it expands suspiciously fast.

    A reader may hold ten times what it has been given, so stopping it only at the limit would be too late.
    Ordinary files never expand so fast, and are unpacked once.
    """

    def __init__(self, opener: Opener, compression: str, address: str, packed_size: int) -> None:
        self._opener, self._compression, self._address, self._packed_size = opener, compression, address, packed_size
        self._closing = contextlib.ExitStack()
        self._packed = self._closing.enter_context(opener())
        self._stream = self._closing.enter_context(_unpacker(self._packed, compression))
        self._size, self._is_measured = 0, False
        # Where the current window began, in unpacked and in packed bytes.
        self._window_start, self._window_packed_start = 0, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        # One read at a time, so that all that precedes a fault is given.
        data = self._stream.read1(min(len(buffer), _WINDOW_BYTES))
        self._size += len(data)
        check_expansion(self._address, "the file", self._size, self._packed_size)
        if self._size - self._window_start >= _WINDOW_BYTES and not self._is_measured:
            self._end_window()
        buffer[: len(data)] = data
        return len(data)

    def _end_window(self) -> None:
        packed_end = self._packed.tell()
        is_fast = self._size - self._window_start > limits.ARCHIVE_RATIO * (packed_end - self._window_packed_start)
        if is_fast or self._size > limits.ARCHIVE_RATIO * self._packed_size:
            self._measure()
        self._window_start, self._window_packed_start = self._size, packed_end

    def _measure(self) -> None:
        """Unpacks the file from its start and keeps nothing. Any damage is left for the real reading to report."""
        size = 0
        with (
            contextlib.suppress(*FILE_ERRORS),
            self._opener() as packed,
            _unpacker(packed, self._compression) as stream,
        ):
            while piece := stream.read1(_WINDOW_BYTES):
                size += len(piece)
                check_expansion(self._address, "the file", size, self._packed_size)
        self._is_measured = True

    def close(self) -> None:
        self._closing.close()
        super().close()


class _Inflated(io.RawIOBase):
    """A zlib stream, which the standard library offers no file object for."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self._inflater = stream, zlib.decompressobj()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        piece = b""
        while not piece and not self._inflater.eof:
            packed = self._inflater.unconsumed_tail or self._stream.read(2**16)
            piece = self._inflater.decompress(packed, len(buffer))
            if not piece and not packed:
                raise EOFError("it ends before its compressed stream does")
        buffer[: len(piece)] = piece
        return len(piece)
