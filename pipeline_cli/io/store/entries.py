"""One entry of the store: a folder of raw arrays, written under another name and then renamed."""

from __future__ import annotations

import contextlib
import errno
import json
import re
import uuid
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pipeline_cli.core.diagnostics import refusal
from pipeline_cli.io.store.checksums import BlockHasher, BlockVerifier
from pipeline_cli.io.store.fingerprints import digest
from pipeline_cli.io.store.mapping import Guard, guarded, map_bytes
from pipeline_cli.io.store.permissions import make_file, make_folder, prepare_root

# Raise it whenever a reader or a decoder comes to give other values. Entries of earlier versions are evicted.
FORMAT_VERSION = 5
MANIFEST = "entry.json"
LOCK = "writer.lock"
_OWN_FILE = re.compile(rf"\d+\.bin|{MANIFEST}|{LOCK}")
# Checking this much when an entry is opened takes some hundredths of a second.
LARGEST_CHECKED_AT_ONCE = 2**28


@dataclass(frozen=True)
class Entry:
    """What the store holds under one key: named arrays, mapped from their files, and a few facts as JSON."""

    arrays: dict[str, np.ndarray]
    facts: dict[str, Any]
    files: dict[str, Path]


def read_entry(folder: Path) -> Entry | None:
    """The entry, or None if it is absent, damaged or of another version."""
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        if manifest.pop("digest") != digest(manifest) or manifest["version"] != FORMAT_VERSION:
            return None
        files = {name: folder / f"{number}.bin" for number, name in enumerate(manifest["arrays"])}
        arrays = {}
        for name, (dtype, shape) in manifest["arrays"].items():
            data = map_bytes(files[name])
            verifier = BlockVerifier(data, manifest["sums"][name])
            if name in manifest["by_block"] and len(data) > LARGEST_CHECKED_AT_ONCE:
                data = guarded(data, _CheckedAsRead(verifier, folder))
            elif not verifier.is_intact():
                return None
            arrays[name] = data.view(dtype).reshape(shape)
        return Entry(arrays, manifest["facts"], files)
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return None


class _CheckedAsRead(Guard):
    def __init__(self, verifier: BlockVerifier, folder: Path) -> None:
        self._verifier, self._folder = verifier, folder

    @contextlib.contextmanager
    def watching(self, starts: np.ndarray, ends: np.ndarray) -> Iterator[None]:
        if not self._verifier.are_intact(starts, ends):
            remove_entry(self._folder)
            hint = "It has been removed, so running again rebuilds it."
            raise refusal("damaged-store", "this entry of the store has changed on disk", self._folder, hint=hint)
        yield


def remove_entry(folder: Path) -> None:
    """Removes the files that the store writes, and the folder if nothing else is in it."""
    with contextlib.suppress(OSError):
        for file in list(folder.iterdir()):
            if _OWN_FILE.fullmatch(file.name):
                file.unlink(missing_ok=True)
        folder.rmdir()


class Draft:
    """An entry that is being written. This one holds its arrays in memory, for when the store is off."""

    def __init__(self) -> None:
        self._pieces: dict[str, list[np.ndarray]] = {}

    def append(self, name: str, piece: np.ndarray, *, by_block: bool = False) -> None:
        """`by_block` promises that the array is read only through its guard, so checking it can wait until then."""
        self._pieces.setdefault(name, []).append(piece)

    def discard(self) -> None:
        """Drops what was appended, and is then ready for more."""
        self._pieces.clear()

    def commit(self, facts: dict[str, Any]) -> Entry:
        return Entry({name: np.concatenate(self._pieces.pop(name)) for name in list(self._pieces)}, facts, {})


def no_room() -> OSError:
    return OSError(errno.ENOSPC, "it does not fit the store's budget or the disk")


class DiskDraft(Draft):
    """An entry that is being written to disk. Any method raises OSError when the disk or the budget runs out."""

    def __init__(self, target: Path, label: str, most_bytes: int) -> None:
        from filelock import FileLock

        self.size = 0
        self._target, self._label, self._most_bytes = target, label, most_bytes
        self._layouts: dict[str, tuple[str, list[int]]] = {}
        self._numbers: dict[str, int] = {}
        self._hashers: dict[str, BlockHasher] = {}
        self._by_block: set[str] = set()
        self._folder = target.with_name(f"{target.name}.{uuid.uuid4().hex}.draft")
        make_folder(self._folder, prepare_root(target.parent))
        self._cleanup = weakref.finalize(self, remove_entry, self._folder)
        # The lock dies with the process, which tells other runs that this draft was abandoned.
        self._lock = FileLock(self._folder / LOCK, thread_local=False)
        self._lock.acquire()

    def append(self, name: str, piece: np.ndarray, *, by_block: bool = False) -> None:
        self.size += piece.nbytes
        if self.size > self._most_bytes:
            raise no_room()
        _, shape = self._layouts.setdefault(name, (piece.dtype.str, [0, *piece.shape[1:]]))
        shape[0] += len(piece)
        if by_block:
            self._by_block.add(name)
        self._write(name, np.ascontiguousarray(piece).reshape(-1).view(np.uint8).data)

    def _write(self, name: str, data: memoryview) -> None:
        is_new = name not in self._numbers
        path = self._folder / f"{self._numbers.setdefault(name, len(self._numbers))}.bin"
        if is_new:
            make_file(path)
        self._hashers.setdefault(name, BlockHasher()).add(data)
        with open(path, "ab") as file:
            file.write(data)

    def discard(self) -> None:
        for number in self._numbers.values():
            (self._folder / f"{number}.bin").unlink(missing_ok=True)
        self.size, self._layouts, self._numbers, self._hashers = 0, {}, {}, {}

    def abandon(self) -> None:
        self._lock.release()
        self._cleanup()

    def commit(self, facts: dict[str, Any]) -> Entry:
        manifest = {
            "version": FORMAT_VERSION,
            "label": self._label,
            "arrays": self._layouts,
            "facts": facts,
            "sums": {name: hasher.sums() for name, hasher in self._hashers.items()},
            "by_block": sorted(self._by_block),
        }
        make_file(self._folder / MANIFEST)
        (self._folder / MANIFEST).write_text(json.dumps(manifest | {"digest": digest(manifest)}))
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
