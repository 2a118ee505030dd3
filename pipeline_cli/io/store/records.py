"""An entry that grows by records, in any order and from any number of threads and processes.

Each field has a file that is only appended to. A last file has a row for each record, which is written after its
bytes, so a writer that is killed leaves only unused bytes. Another writer's record is checked when it is first read.
"""

from __future__ import annotations

import errno
import itertools
import os
import secrets
import threading
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from pipeline_cli.io.store.entries import remove_entry
from pipeline_cli.io.store.mapping import map_bytes
from pipeline_cli.io.store.permissions import make_file
from pipeline_cli.io.store.store import Store

# A row's columns. A start and an end follow for each field.
_CHECKSUM, _POSITION, _STAMP, _IS_KEPT, _SPANS = range(5)
# What this process knows of a record.
_ABSENT, _UNCHECKED, _VERIFIED = range(3)

_MOST_PIECES = 1024 if hasattr(os, "writev") else 1  # that one write call takes
_NOTHING = np.zeros(0, np.uint8)

# One field of some records, as bytes: a row for each, or for each a list of pieces. Those are written from where they
# lie, which saves a copy.
Values = np.ndarray | list[list[np.ndarray]]
# For some positions, numbers that change with the files that those records were made from.
Stamps = Callable[[np.ndarray], np.ndarray]


class Damaged(Exception):
    """The entry was not as it had been written, and has been removed."""


class RecordLog:
    """The stored results of a plan's first steps, which are added and found by each record's position."""

    def __init__(self, folder: Path, generation: int, length: int, width: int) -> None:
        self._folder, self._lock = folder, threading.Lock()
        # An entry that is made again has other file names, so its bytes are never taken for ones that were checked.
        *self._files, self._index = (folder / f"{generation}{number:04}.bin" for number in range(width + 1))
        self._rows = np.zeros((length, _SPANS + 2 * width), np.int64)
        self._states, self._bytes_read = np.zeros(length, np.uint8), 0
        # The checksums of the rows that this log wrote itself.
        self._written = np.full(length, -1)
        self._mapped = [np.zeros(0, np.uint8)] * width
        self._has_dropped = False
        for file in (*self._files, self._index):
            make_file(file)

    @classmethod
    def open(cls, store: Store, key: str, length: int, width: int, label: str | None = None) -> RecordLog | None:
        """For `length` positions and `width` fields. With a label, it is made if need be. Raises OSError."""
        entry = store.open(key)
        if entry is None and label is not None:
            entry = store.draft(key, label).commit({"generation": secrets.randbits(60)})
        return cls(store.root / key, entry.facts["generation"], length, width) if entry else None

    def holds(self, positions: np.ndarray, stamps: Stamps) -> np.ndarray:
        """Which of the records are here, sound and up to date. Raises Damaged or OSError."""
        self._read_new_rows()
        self._verify(positions, stamps)
        return np.asarray(self._states[positions] == _VERIFIED)

    def has_verified(self, positions: np.ndarray) -> bool:
        """Whether `holds` has found all these before."""
        return self._states.take(positions).tobytes().count(_VERIFIED) == len(positions)

    def _verify(self, positions: np.ndarray, stamps: Stamps) -> None:
        """Marks each unchecked record as verified, or as absent if its files have changed since."""
        with self._lock:
            unchecked = positions[self._states[positions] == _UNCHECKED]
            rows = self._rows[unchecked]
        if not len(rows):
            return
        self._map(rows)
        is_fresh = self._written[unchecked] == rows[:, _CHECKSUM]
        by_other_writers = rows[~is_fresh]
        if len(by_other_writers):
            self._check(by_other_writers)
            is_fresh[~is_fresh] = stamps(by_other_writers[:, _POSITION]) == by_other_writers[:, _STAMP]
        with self._lock:
            self._rows[unchecked[is_fresh]] = rows[is_fresh]
            self._states[unchecked[is_fresh]] = _VERIFIED
            stale = unchecked[~is_fresh]
            self._states[stale[self._states[stale] != _VERIFIED]] = _ABSENT

    def are_kept(self, positions: np.ndarray) -> np.ndarray | None:
        """False for a record of which the log only knows that a filter drops it. None if it knows of no such."""
        return self._rows[positions, _IS_KEPT] > 0 if self._has_dropped else None

    def spans(self, field: int, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For records that it holds: the field's file, and where in it each starts and ends."""
        column, rows = _SPANS + 2 * field, self._rows.take(positions, 0)
        return self._mapped[field], rows[:, column], rows[:, column + 1]

    def append(self, positions: np.ndarray, stamps: np.ndarray, fields: Sequence[Values] | None) -> int:
        """None notes the records as dropped. Returns the bytes written."""
        rows = np.zeros((len(positions), self._rows.shape[1]), np.int64)
        rows[:, _POSITION], rows[:, _STAMP], rows[:, _IS_KEPT] = positions, stamps, fields is not None
        size, columns = rows.nbytes, list[Iterable[np.ndarray]]()
        for number, values in enumerate(fields or ()):
            if isinstance(values, np.ndarray):
                pieces, bounds = [values.reshape(-1)], np.arange(len(values) + 1) * values.shape[1]
                columns.append(values)
            else:
                pieces = list(itertools.chain.from_iterable(values))
                bounds = np.cumsum([0, *(sum(map(len, value)) for value in values)])
                columns += itertools.zip_longest(*values, fillvalue=_NOTHING)
            size += int(bounds[-1])
            bounds += _appended(self._files[number], pieces)
            rows[:, _SPANS + 2 * number], rows[:, _SPANS + 2 * number + 1] = bounds[:-1], bounds[1:]
        rows[:, _CHECKSUM] = list(map(_checksum, rows, *columns))
        self._written[positions] = rows[:, _CHECKSUM]
        _appended(self._index, [rows.reshape(-1).view(np.uint8)])
        return size

    def _read_new_rows(self) -> None:
        width = self._rows.shape[1]
        with self._lock:
            count = (os.path.getsize(self._index) - self._bytes_read) // (8 * width)
            if not count:
                return
            with open(self._index, "rb", buffering=0) as file:
                file.seek(self._bytes_read)
                rows = np.frombuffer(file.read(max(count, 0) * 8 * width), np.int64).reshape(-1, width)
            self._bytes_read += rows.nbytes
            if count < 0 or not (rows[:, _POSITION].view(np.uint64) < len(self._rows)).all():
                raise self._damaged()
            self._has_dropped |= not rows[:, _IS_KEPT].all()
            # Where a record was written twice, the later row counts.
            rows = rows[self._states[rows[:, _POSITION]] != _VERIFIED]
            self._rows[rows[:, _POSITION]], self._states[rows[:, _POSITION]] = rows, _UNCHECKED

    def _map(self, rows: np.ndarray) -> None:
        with self._lock:
            for number, end in enumerate(rows[:, _SPANS + 1 :: 2].max(0).tolist()):
                if end > len(self._mapped[number]):
                    # Other threads read on meanwhile, so a file that has been cut must not replace what they have.
                    if end > len(data := map_bytes(self._files[number])):
                        raise self._damaged()
                    data.flags.writeable = False
                    self._mapped[number] = data

    def _check(self, rows: np.ndarray) -> None:
        files = [data.data for data in self._mapped]
        for row, numbers in zip(rows, rows.tolist(), strict=True):
            spans = zip(files, numbers[_SPANS::2], numbers[_SPANS + 1 :: 2], strict=True)
            if _checksum(row, *(data[start:end] for data, start, end in spans)) != numbers[_CHECKSUM]:
                raise self._damaged()

    def _damaged(self) -> Damaged:
        if self._index.exists():
            remove_entry(self._folder)
        return Damaged()


def _checksum(row: np.ndarray, *values: bytes | memoryview | np.ndarray) -> int:
    state = xxhash.xxh3_64(row[_POSITION:])  # type: ignore[arg-type]
    for value in values:
        state.update(value)  # type: ignore[arg-type]
    return state.intdigest() >> 1


def _appended(path: Path, pieces: Sequence[Any]) -> int:
    """Where these arrays of bytes now start. One write call is never interleaved with another writer's."""
    if len(pieces) > _MOST_PIECES:
        pieces = [np.concatenate(pieces)]
    size = sum(map(len, pieces))
    with open(path, "ab", buffering=0, opener=lambda name, flags: os.open(name, flags & ~os.O_CREAT)) as file:
        if (file.write(pieces[0]) if len(pieces) == 1 else os.writev(file.fileno(), pieces)) != size:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return file.tell() - size
