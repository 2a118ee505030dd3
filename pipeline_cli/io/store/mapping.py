"""Files as arrays, and the guards that keep a file that has changed from being read as data."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator

import numpy as np

from pipeline_cli.core.diagnostics import PipeError, refusal

# Smaller files are read, since a process may hold only some 65,000 mappings.
_SMALLEST_MAPPED = 2**18
# A source this small is read whole, which no later change to its files can disturb.
_MOST_BYTES_HELD = 2**28
# From this size, a read call for each record costs little beside the copy.
_SMALLEST_READ = 2**11


def map_bytes(path: str | os.PathLike[str]) -> np.ndarray:
    """The file's bytes. Arrow's mapping, unlike NumPy's, does not hold a descriptor open."""
    if os.path.getsize(path) < _SMALLEST_MAPPED:
        return np.fromfile(path, np.uint8)
    import pyarrow as pa

    with pa.memory_map(os.fspath(path)) as file:
        return np.frombuffer(file.read_buffer(), np.uint8)


def is_mapped(array: np.ndarray) -> bool:
    """Whether it lies in a file that `map_bytes` has mapped, and so takes no memory."""
    owner: object = array
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.obj if isinstance(owner, memoryview) else owner.base
    return type(owner).__module__.startswith("pyarrow")


class Guard:
    """Checks the part of a mapped file that is about to be read. Ranges count bytes from the array's start."""

    address: int

    def watching(self, starts: np.ndarray, ends: np.ndarray) -> contextlib.AbstractContextManager[None]:
        """Raises PipeError if what is read within may not be what was there at first."""
        raise NotImplementedError

    def copied(self, starts: np.ndarray, ends: np.ndarray) -> np.ndarray | None:
        """The ranges end to end, if they are better not read through the array."""
        return None


class _GuardedMemory:
    """Carries a guard as the `base` of an array. NumPy would skip a plain array when it links a view to its owner."""

    def __init__(self, array: np.ndarray, guard: Guard) -> None:
        self.array, self.guard, self.__array_interface__ = array, guard, array.__array_interface__


def guarded(data: np.ndarray, guard: Guard) -> np.ndarray:
    """The same bytes. `guard_of` finds the guard from any view of them."""
    guard.address = data.ctypes.data
    return np.asarray(_GuardedMemory(data, guard))


def guard_of(array: object) -> Guard | None:
    while isinstance(array, np.ndarray):
        array = array.base
    return array.guard if isinstance(array, _GuardedMemory) else None


def source_bytes(path: str, source_size: int) -> np.ndarray:
    """A user's file, which may be written again during a run. `source_size` counts all files of its source."""
    guard = _SourceFile(path, is_mapped=source_size > _MOST_BYTES_HELD)
    with guard.watching():
        return guarded(map_bytes(path) if guard.is_mapped else np.fromfile(path, np.uint8), guard)


def changed_file(path: str) -> PipeError:
    hint = "Run again once it is written, or work on a copy."
    return refusal("changed-file", "this file changed while it was being read", path, hint=hint)


class _SourceFile(Guard):
    def __init__(self, path: str, *, is_mapped: bool) -> None:
        self._path, self.is_mapped = path, is_mapped
        self._first_state = self._state()

    def _state(self) -> tuple[int, ...] | None:
        # The change time is left out, or a change of permissions would end a run.
        with contextlib.suppress(OSError):
            status = os.stat(self._path)
            return status.st_ino, status.st_size, status.st_mtime_ns
        return None

    @contextlib.contextmanager
    def watching(self, *_: np.ndarray) -> Iterator[None]:
        self._check()
        yield
        self._check()

    def _check(self) -> None:
        if self._state() != self._first_state:
            raise changed_file(self._path)

    def copied(self, starts: np.ndarray, ends: np.ndarray) -> np.ndarray | None:
        """Touching a mapped page of a file that has just been cut kills the process. A read call only ends short."""
        bounds = np.cumsum(np.r_[0, ends - starts]).tolist()
        if not self.is_mapped or bounds[-1] < _SMALLEST_READ * len(starts):
            return None
        data = np.empty(bounds[-1], np.uint8)
        with open(self._path, "rb") as file:
            for start, first, last in zip(starts.tolist(), bounds, bounds[1:], strict=False):
                file.seek(start)
                file.readinto(data.data[first:last])
        return data
