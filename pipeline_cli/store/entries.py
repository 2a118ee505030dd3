"""One entry of the store: a folder of raw arrays, written under another name and then renamed."""

from __future__ import annotations

import contextlib
import errno
import json
import math
import re
import uuid
import weakref
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pipeline_cli.store.mapping import map_bytes

FORMAT_VERSION = 1
MANIFEST = "entry.json"
LOCK = "writer.lock"
_OWN_FILE = re.compile(rf"\d+\.bin|{MANIFEST}|{LOCK}")


@dataclass(frozen=True)
class Entry:
    arrays: dict[str, np.ndarray]
    facts: dict[str, Any]
    files: dict[str, Path]


def read_entry(folder: Path) -> Entry | None:
    """The entry, or None if it is absent, damaged or of another version."""
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        if manifest["version"] != FORMAT_VERSION:
            return None
        files = {name: folder / f"{number}.bin" for number, name in enumerate(manifest["arrays"])}
        # A cut file fails to take its shape.
        arrays = {
            name: map_bytes(files[name]).view(dtype).reshape(shape)
            for name, (dtype, shape) in manifest["arrays"].items()
        }
        return Entry(arrays, manifest["facts"], files)
    except (OSError, ValueError, KeyError, TypeError):
        return None


def remove_entry(folder: Path) -> None:
    """Removes the files that the store writes, and the folder if nothing else is in it."""
    with contextlib.suppress(OSError):
        for file in list(folder.iterdir()):
            if _OWN_FILE.fullmatch(file.name):
                file.unlink(missing_ok=True)
        folder.rmdir()


class Draft:
    """Arrays that grow by appending, held in memory."""

    def __init__(self) -> None:
        self._pieces: dict[str, list[np.ndarray]] = {}

    def append(self, name: str, piece: np.ndarray) -> None:
        self._pieces.setdefault(name, []).append(piece)

    def discard(self) -> None:
        """Drops what was appended, and is then ready for more."""
        self._pieces.clear()

    def commit(self, facts: dict[str, Any]) -> Entry:
        return Entry({name: np.concatenate(self._pieces.pop(name)) for name in list(self._pieces)}, facts, {})


class DiskDraft(Draft):
    """Arrays that grow on disk. Any method raises OSError when the disk or the budget runs out."""

    def __init__(self, target: Path, label: str, room: int) -> None:
        from filelock import FileLock

        self.size = 0
        self._target, self._label, self._room = target, label, room
        self._layouts: dict[str, tuple[str, list[int]]] = {}
        self._numbers: dict[str, int] = {}
        self._folder = target.with_name(f"{target.name}.{uuid.uuid4().hex}.draft")
        self._folder.mkdir(parents=True)
        self._cleanup = weakref.finalize(self, remove_entry, self._folder)
        # The lock dies with the process, which tells other runs that this draft was abandoned.
        self._lock = FileLock(self._folder / LOCK, thread_local=False)
        self._lock.acquire()

    def append(self, name: str, piece: np.ndarray) -> None:
        self.size += piece.nbytes
        if self.size > self._room:
            raise OSError(errno.ENOSPC, "it does not fit the store's budget or the disk")
        number = self._numbers.setdefault(name, len(self._numbers))
        _, shape = self._layouts.setdefault(name, (piece.dtype.str, [0, *piece.shape[1:]]))
        shape[0] += len(piece)
        with open(self._folder / f"{number}.bin", "ab") as file:
            if math.prod(piece.shape):
                file.write(np.ascontiguousarray(piece).data)

    def discard(self) -> None:
        for number in self._numbers.values():
            (self._folder / f"{number}.bin").unlink(missing_ok=True)
        self.size, self._layouts, self._numbers = 0, {}, {}

    def abandon(self) -> None:
        self._lock.release()
        self._cleanup()

    def commit(self, facts: dict[str, Any]) -> Entry:
        manifest = {"version": FORMAT_VERSION, "label": self._label, "arrays": self._layouts, "facts": facts}
        (self._folder / MANIFEST).write_text(json.dumps(manifest))
        self._lock.release()
        # Another run may have finished the same entry first, and then its copy is as good.
        if read_entry(self._target) is None:
            remove_entry(self._target)
            with contextlib.suppress(OSError):
                self._folder.rename(self._target)
        entry = read_entry(self._target)
        self._cleanup()
        if entry is None:
            raise OSError(errno.EIO, "the entry could not be read back")
        return entry
