"""What has been fetched, kept in the store so that it is fetched once. Each piece's file ends in its checksum."""

from __future__ import annotations

import contextlib
import os
import threading
from dataclasses import replace
from typing import NamedTuple

import xxhash

from pipeline_cli.core.diagnostics import notices
from pipeline_cli.core.wording import size_text
from pipeline_cli.io.store.entries import FORMAT_VERSION, DiskDraft
from pipeline_cli.io.store.fingerprints import digest
from pipeline_cli.io.store.store import Store

_EVICTIONS_PER_BUDGET = 20


class Piece(NamedTuple):
    """A range of one version of a remote file: the unit that is fetched and kept."""

    # What the store lists and evicts it with: a large file, or a folder of small ones. Empty if it is not to be kept.
    group: str
    address: str
    stamp: str
    start: int
    end: int

    @property
    def size(self) -> int:
        return self.end - self.start


class Copies:
    """The pieces of remote files that the store holds, within half of its budget."""

    def __init__(self, store: Store) -> None:
        self._store, self._lock = store, threading.Lock()
        # The other half of the budget is for what is parsed or decoded from these files.
        self._bytes_left, self._bytes_until_eviction = store.budget // 2, 0
        self._has_warned = False
        # By group: its folder, and whether that was there before.
        self._folders: dict[str, tuple[str, bool]] = {}
        self._started_groups: set[str] = set()
        # The files of pieces whose checksums need no second look, so that a range can be read alone.
        self._verified: dict[Piece, str] = {}

    def has_room(self, size: int) -> bool:
        return size <= self._bytes_left

    def had_group(self, group: str) -> bool:
        """Whether the store had an entry for it before this process wrote any."""
        return self._folder(group)[1]

    def note_group(self, group: str) -> None:
        """Makes `had_group` true, now and in later runs."""
        self._folders[group] = self._folder(group)[0], True
        with contextlib.suppress(OSError):
            self._reserve(group, 0)

    def may_hold(self, piece: Piece) -> bool:
        return piece in self._verified or (
            self._store.enabled and bool(piece.group) and os.path.exists(self._path(piece))
        )

    def read(self, piece: Piece, start: int, end: int) -> bytes | None:
        """A range of the piece, counted from its start. None unless it is here and sound."""
        if not (self._store.enabled and piece.group):
            return None
        verified_path = self._verified.get(piece)
        path = verified_path or self._path(piece)
        with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
            if verified_path:
                file.seek(start)
                data = file.read(end - start)
                if len(data) == end - start:
                    return data
            else:
                data = file.read(piece.size)
                if len(data) == piece.size and file.read() == xxhash.xxh3_64_digest(data):
                    if end - start < piece.size:
                        self._verified[piece] = path
                    return data[start:end]
            os.unlink(path)
        self._verified.pop(piece, None)
        return None

    def write(self, piece: Piece, data: bytes) -> bool:
        """Returns whether it was kept."""
        try:
            if not self._reserve(piece.group, len(data)):
                return False
            path = self._path(piece)
            # As few system calls as can be, since each gives up the GIL. A half-written file fails its checksum.
            descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o666)
            try:
                written = os.writev(descriptor, [data, xxhash.xxh3_64_digest(data)])
            finally:
                os.close(descriptor)
            if piece.group == piece.address and written > len(data):
                self._verified[piece] = path
        except FileNotFoundError:
            # The entry was evicted, and the next piece begins it again.
            self._started_groups.discard(piece.group)
            return False
        except OSError as error:
            self.give_up(error)
            return False
        return True

    def give_up(self, error: OSError) -> None:
        with self._lock:
            if self._store.enabled:
                self._store.report_failure("copies of remote files", error)
            self._store, self._bytes_left, self._verified = replace(self._store, budget=0), 0, {}

    def _reserve(self, group: str, size: int) -> bool:
        store = self._store
        with self._lock:
            if size > self._bytes_left or not store.enabled:
                if store.enabled and not self._has_warned:
                    message = "Copies of remote files may take %s, half of PIPE_CACHE_SIZE. The rest is fetched again."
                    notices.info(message, size_text(store.budget // 2))
                self._has_warned = True
                return False
            if self._bytes_until_eviction < size:
                self._bytes_until_eviction = max(size, store.budget // _EVICTIONS_PER_BUDGET)
                store.evict(store.budget - self._bytes_until_eviction, sparing=_key(group))
                self._bytes_left = min(self._bytes_left, store.free_disk())
            self._bytes_left -= size
            self._bytes_until_eviction -= size
            if group not in self._started_groups:
                # This notes for `had_group` whether the entry was there, before it is made.
                self._folder(group)
                if not store.open(key := _key(group)):
                    DiskDraft(store.root / key, f"a copy of {group}", 0).commit({})
                self._started_groups.add(group)
        return True

    def _folder(self, group: str) -> tuple[str, bool]:
        if group not in self._folders:
            key = _key(group)
            self._folders.setdefault(group, (str(self._store.root / key), self._store.open(key) is not None))
        return self._folders[group]

    def _path(self, piece: Piece) -> str:
        name = f"{piece.address}\0{piece.stamp}\0{piece.start}\0{piece.end}".encode(errors="surrogateescape")
        return f"{self._folder(piece.group)[0]}/{xxhash.xxh3_128_intdigest(name)}.bin"


def _key(group: str) -> str:
    return digest(FORMAT_VERSION, "copy", group)
