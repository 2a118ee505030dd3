"""A file's bytes, to be read by range from any thread."""

from __future__ import annotations

import io
import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from pipeline_cli.io.store.mapping import changed_file, guard_of

_BYTES_AT_ONCE = 2**22  # of a long range, which bounds the memory


# Not frozen, which would double the cost of making one for each file.
@dataclass(slots=True)
class Status:
    """What is known of a file or folder without reading it, as `os.stat` tells for a local one."""

    size: int
    # Changes whenever the content may have. Empty for a file on the web of which only the content itself can tell.
    stamp: str
    is_folder: bool = False
    # Whether a part can be fetched without the rest. Only a web server may lack this.
    has_ranges: bool = True
    # An object's `Content-Encoding`, with which `size` counts its stored bytes. None if the listing does not tell.
    encoding: str | None = ""


FOLDER = Status(0, "folder", is_folder=True)


class Content(ABC):
    """The bytes of a file at any address, of which any range can be read."""

    size: int
    is_remote = False

    @abstractmethod
    def read(self, start: int, end: int) -> bytes:
        """All of a range that lies within the size."""

    def read_all(self) -> bytes:
        return self.read(0, self.size)

    def expect(self, start: int, end: int) -> None:  # noqa: B027
        """Says that this range will soon be read."""

    def read_ahead(self, before: int, place: int) -> None:  # noqa: B027
        """Says that a stream has moved from one place to another."""

    def can_be_kept(self) -> bool:
        """False for a remote file that the store has no more room for."""
        return True

    def read_once(self, ranges: Iterable[range]) -> Iterator[bytes]:
        """The bytes of some ranges, in pieces. Nothing is kept for a later reading."""
        for wanted in ranges:
            for start in wanted[::_BYTES_AT_ONCE]:
                yield self.read(start, min(start + _BYTES_AT_ONCE, wanted.stop))

    def open(self) -> io.BufferedReader:
        return io.BufferedReader(_Stream(self), 2**16)


class _Stream(io.RawIOBase):
    def __init__(self, content: Content) -> None:
        self._content, self._place, self._last_read = content, 0, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        place = offset + {os.SEEK_SET: 0, os.SEEK_CUR: self._place, os.SEEK_END: self._content.size}[whence]
        if place < 0:
            raise OSError("the file is too short")
        self._place = place
        return place

    def readinto(self, buffer: Any) -> int:
        data = self._next(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def readall(self) -> bytes:
        return self._next(self._content.size)

    def _next(self, most: int) -> bytes:
        start, end = self._place, min(self._place + most, self._content.size)
        if start >= end:
            return b""
        self._content.read_ahead(self._last_read, start)
        self._last_read, self._place = start, end
        return self._content.read(start, end)


class LocalFile(Content):
    """A file on a disk. It holds no descriptor, since a source may have more files than a process may open."""

    def __init__(self, path: str) -> None:
        status = os.stat(path)
        self._path, self.size, self._modified = path, status.st_size, status.st_mtime_ns

    def read(self, start: int, end: int) -> bytes:
        try:
            with open(self._path, "rb") as file:
                file.seek(start)
                data, status = file.read(end - start), os.fstat(file.fileno())
        except FileNotFoundError:
            raise changed_file(self._path) from None
        if (status.st_size, status.st_mtime_ns) != (self.size, self._modified):
            raise changed_file(self._path)
        return data

    def open(self) -> io.BufferedReader:
        return open(self._path, "rb")


class ArrayContent(Content):
    """Bytes that are in memory, or mapped from the store."""

    def __init__(self, data: np.ndarray) -> None:
        self._data, self._guard, self.size = data, guard_of(data), len(data)

    def read(self, start: int, end: int) -> bytes:
        if not self._guard:
            return self._data[start:end].tobytes()
        with self._guard.watching(np.array([start]), np.array([end])):
            return self._data[start:end].tobytes()


class Deferred(Content):
    """The start of a content that is costly to open, and that may never be read."""

    def __init__(self, opener: Callable[[], Content], size: int, *, is_remote: bool) -> None:
        self._opener, self.size, self.is_remote = opener, size, is_remote
        self._content: Content | None = None
        self._lock = threading.Lock()

    def opened(self) -> Content:
        with self._lock:
            self._content = self._content or self._opener()
            return self._content

    def read(self, start: int, end: int) -> bytes:
        return self.opened().read(start, end)

    def expect(self, start: int, end: int) -> None:
        self.opened().expect(start, end)

    def read_ahead(self, before: int, place: int) -> None:
        self.opened().read_ahead(before, place)


class Part(Content):
    """A range of another content."""

    def __init__(self, whole: Content, start: int, size: int) -> None:
        self._whole, self._start, self.size = whole, start, size
        self.is_remote = whole.is_remote

    def read(self, start: int, end: int) -> bytes:
        return self._whole.read(self._start + start, self._start + end)

    def expect(self, start: int, end: int) -> None:
        self._whole.expect(self._start + start, self._start + end)

    def read_ahead(self, before: int, place: int) -> None:
        self._whole.read_ahead(self._start + before, self._start + place)
