"""A stand-in for the store that keeps nothing, for a query's rows, and the records that a run is asked to predict."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from pipeline_cli.io.store.entries import Draft, Entry
from pipeline_cli.io.store.permissions import prepare_root
from pipeline_cli.io.store.store import Store

# Bytes. A larger array, such as an unpacked archive, might not fit in memory.
_LARGEST_IN_MEMORY = 2**24


def nameless_file(store: Store) -> IO[bytes]:
    """An empty file that the system removes even if the process is killed."""
    return tempfile.TemporaryFile(dir=scratch_disk(store))


def scratch_disk(store: Store) -> str | None:
    """The store's folder if it may be written to, since the system's temporary one is often small, or in memory."""
    with contextlib.suppress(OSError):
        if store.enabled:
            prepare_root(store.root)
            return str(store.root) if os.access(store.root, os.W_OK) else None
    return None


@dataclass(frozen=True)
class TransientStore(Store):
    """It has no budget, so no entry is read from the store's folder or written to it."""

    # Where its files lie. By default, in the system's temporary folder.
    folder: str | None = None

    @classmethod
    def in_place_of(cls, store: Store) -> TransientStore:
        return cls(store.root, 0)

    @classmethod
    def on_disk_of(cls, store: Store) -> TransientStore:
        """For records that may be as many as the store would hold."""
        return cls(store.root, 0, scratch_disk(store))

    def remember(self, key: str, label: str, fill: Callable[[Draft], dict[str, Any]]) -> Entry:
        # Where the temporary folder has no room, memory must do.
        with contextlib.suppress(OSError), contextlib.closing(_NamelessDraft(self.folder)) as draft:
            return draft.commit(fill(draft))
        return super().remember(key, label, fill)


class _NamelessDraft(Draft):
    """Large arrays grow in files that have no name, which the system removes even if the process is killed."""

    def __init__(self, folder: str | None) -> None:
        self._folder = folder
        self._files: dict[str, IO[bytes]] = {}
        self._layouts: dict[str, tuple[np.dtype, list[int]]] = {}

    def append(self, name: str, piece: np.ndarray, *, by_block: bool = False) -> None:
        if name not in self._files:
            self._files[name] = tempfile.SpooledTemporaryFile(_LARGEST_IN_MEMORY, dir=self._folder)  # noqa: SIM115
            self._layouts[name] = piece.dtype, [0, *piece.shape[1:]]
        dtype, shape = self._layouts[name]
        self._files[name].write(np.ascontiguousarray(piece, dtype).reshape(-1).view(np.uint8).data)
        shape[0] += len(piece)

    def discard(self) -> None:
        for file in self._files.values():
            file.close()
        self._files.clear()

    # Arrays that were mapped stay readable.
    close = discard

    def commit(self, facts: dict[str, Any]) -> Entry:
        arrays = {}
        for name, file in self._files.items():
            size = file.tell()
            file.seek(0)
            is_on_disk = size > _LARGEST_IN_MEMORY
            data = np.asarray(np.memmap(file, np.uint8, "r")) if is_on_disk else np.frombuffer(file.read(), np.uint8)
            dtype, shape = self._layouts[name]
            arrays[name] = data.view(dtype).reshape(shape)
        return Entry(arrays, facts, {})
