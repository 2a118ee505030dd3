"""Moves large arrays out of memory, into temporary files that last as long as the arrays are in use."""

from __future__ import annotations

import errno
import mmap
import os
import shutil
import tempfile
import threading
from typing import IO

import numpy as np

from pipeline_cli.core.wording import size_text

# Arrays share files of this size, since each mapping holds a descriptor. Unwritten parts take no room.
_FILE_BYTES = 2**30
_ALIGNMENT = 64  # bytes; enough for any type
# Of the disk, which other programs need too.
_SHARE_LEFT_FREE = 0.1


class Spill:
    """The files have no name, so the system removes them even if the process is killed."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._file: IO[bytes] | None = None
        self._mapped, self._used, self._process = np.zeros(0, np.uint8), 0, os.getpid()

    def put(self, array: np.ndarray) -> np.ndarray:
        """A read-only copy on disk. Raises OSError if there is no room."""
        data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        with self._lock:
            disk = shutil.disk_usage(tempfile.gettempdir())
            if disk.free - len(data) < _SHARE_LEFT_FREE * (disk.used + disk.free):
                raise OSError(errno.ENOSPC, f"only {size_text(disk.free)} of its disk is free")
            # Forked processes share the open file, and would write over each other's arrays.
            if self._file is None or self._used + len(data) > len(self._mapped) or self._process != os.getpid():
                self._file = self._new_file(max(_FILE_BYTES, len(data)))
            start = self._file.seek(self._used)
            # On a full disk this raises, where writing through the mapping would kill the process.
            self._file.write(data.data)
            self._file.flush()
            self._used += len(data) + -len(data) % _ALIGNMENT
            return self._mapped[start : start + len(data)].view(array.dtype).reshape(array.shape)

    def _new_file(self, size: int) -> IO[bytes]:
        self.close()
        self._used, self._process = 0, os.getpid()
        file = tempfile.TemporaryFile()  # noqa: SIM115
        file.truncate(size)
        self._mapped = np.frombuffer(mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ), np.uint8)
        return file

    def close(self) -> None:
        """The copies stay readable."""
        if self._file:
            self._file.close()
        self._file = None

    __del__ = close
