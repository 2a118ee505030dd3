"""Hashes files' content on all cores, and remembers each hash for as long as its file is unchanged."""

from __future__ import annotations

import hashlib
import os
import struct
import zlib
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import xxhash

from pipeline_cli.core.diagnostics import refusal, shown_path
from pipeline_cli.core.kinds import PATH
from pipeline_cli.core.threads import thread_count
from pipeline_cli.io.locations.access import current_stamps, open_file, statuses_of, with_prefetch
from pipeline_cli.io.locations.addresses import common_folder, is_remote
from pipeline_cli.io.locations.contents import Status
from pipeline_cli.io.store.entries import Draft, remove_entry
from pipeline_cli.io.store.fingerprints import digest
from pipeline_cli.io.store.store import Store
from pipeline_cli.io.tables.columns import Column
from pipeline_cli.io.tables.hashing import hash_bytes
from pipeline_cli.io.tables.table import Table
from pipeline_cli.steps.decode import path_of

# A file's address and state, and then its hash.
_REMEMBERED = struct.Struct("<16sQI32s")
# The bytes that one thread hashes at a time.
_TASK_BYTES = 2**24
# Opening a file costs as much as reading this many bytes.
_OPENING_BYTES = 2**16
_BYTES_PER_READ = 2**20
# Less is hashed about as fast as it would be looked up.
_FEWEST_BYTES_REMEMBERED = 2**22
# Hashes kept of files in the same folder that were not asked for this time.
_MOST_REMEMBERED_OF_OTHERS = 100_000


class FileHash(NamedTuple):
    """A file's size in bytes, and two checksums of its content."""

    size: int
    crc: int
    sha256: bytes


class FileHashes:
    """Gives the hashes of files. It looks at each file once, so make a new one to see changes."""

    def __init__(self, store: Store) -> None:
        self._store, self._found = store, dict[str, FileHash | None]()
        # The state of each local file when it was hashed. A remote one is read by its version, so it cannot change.
        self._stamps: dict[str, str] = {}

    def of(self, files: Iterable[str]) -> dict[str, FileHash | None]:
        """None for one that cannot be read. The step that opens it reports that."""
        files = list(files)
        if wanted := [file for file in dict.fromkeys(files) if file not in self._found]:
            statuses = zip(wanted, statuses_of(wanted), strict=True)
            self._found |= dict.fromkeys(wanted)
            present = {file: status for file, status in statuses if status and not status.is_folder}
            self._found |= self._remembered_or_read(present)
            self._stamps |= {file: status.stamp for file, status in present.items() if not is_remote(file)}
        return {file: self._found[file] for file in files}

    def check_unchanged(self) -> None:
        """Raises PipeError if a file has other content than when it was hashed. One that was only touched is fine."""
        for file, stamp in current_stamps(list(self._stamps)).items():
            if stamp != self._stamps[file] and _hash(file) != self._found[file]:
                hint = "Put it back and add --resume, or train again on the new data."
                raise refusal("changed-file", "this file changed while the run was using it", file, hint=hint)
            self._stamps[file] = stamp

    def of_field(self, table: Table, name: str, rows: np.ndarray) -> np.ndarray:
        """One number for each row, from its value or, for a path, from the file."""
        if table.fields[name].kind == PATH and name in table.columns:
            return self.of_column(table.columns[name], rows)
        return table.hashes(name, rows)

    def of_column(self, column: Column, rows: np.ndarray, root: str = "") -> np.ndarray:
        """One number for each row, from the files that it names. Run folders keep these."""
        named = [[path_of(root, path) for path in row.flat] for row in column.take(rows)[:, None]]
        found = self.of(file for files in named for file in files)
        digests = {file: hashed.sha256 if hashed else b"" for file, hashed in found.items()}
        return hash_bytes(b"".join(digests[file] for file in files) for files in named)

    def _remembered_or_read(self, files: Mapping[str, Status]) -> dict[str, FileHash | None]:
        if sum(status.size + _OPENING_BYTES for status in files.values()) < _FEWEST_BYTES_REMEMBERED:
            return _read(files)
        folder = common_folder(list(files))
        key = digest("file hashes", folder)
        entry = self._store.open(key)
        rows = _REMEMBERED.iter_unpack(entry.arrays["hashes"].tobytes()) if entry else ()
        known = {state: FileHash(*rest) for state, *rest in rows}
        states = {
            file: xxhash.xxh3_128_digest(os.fsencode(f"{file}\0{status.stamp}")) for file, status in files.items()
        }
        fresh = _read({file: status for file, status in files.items() if states[file] not in known})
        found = {file: known.pop(state, None) or fresh[file] for file, state in states.items()}
        if any(fresh.values()):
            others = list(known.items())[-max(len(found), _MOST_REMEMBERED_OF_OTHERS) :]
            own = [(states[file], hashed) for file, hashed in found.items() if hashed]
            self._remember(key, folder, others + own)
        return found

    def _remember(self, key: str, folder: str, hashes: Sequence[tuple[bytes, FileHash]]) -> None:
        def fill(draft: Draft) -> dict[str, Any]:
            rows = b"".join(_REMEMBERED.pack(state, *hashed) for state, hashed in hashes)
            draft.append("hashes", np.frombuffer(rows, np.uint8))
            return {}

        if self._store.enabled:
            remove_entry(self._store.root / key)
            self._store.remember(key, f"the hashes of the files in {shown_path(folder)}", fill)


def _read(files: Mapping[str, Status]) -> dict[str, FileHash | None]:
    tasks, work = dict[int, list[str]](), 0
    for file, status in files.items():
        tasks.setdefault(work // _TASK_BYTES, []).append(file)
        work += status.size + _OPENING_BYTES
    with ThreadPoolExecutor(thread_count()) as pool:
        parts = pool.map(lambda task: {file: _hash(file) for file in with_prefetch(task)}, tasks.values())
        return {file: found for part in parts for file, found in part.items()}


def _hash(path: str) -> FileHash | None:
    size, crc, sha256 = 0, 0, hashlib.sha256()
    try:
        with open_file(path) as file:
            while piece := file.read(_BYTES_PER_READ):
                size, crc = size + len(piece), zlib.crc32(piece, crc)
                sha256.update(piece)
    except (OSError, ValueError):
        return None
    return FileHash(size, crc, sha256.digest())
