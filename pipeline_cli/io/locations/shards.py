"""`shuffle: {shards: N}` draws from N shards at a time. A shard is a source's file, or an archive of its files.

Each epoch takes the shards in a new order, permutes each one's records whole, and fetches each once, in ranges of 4
MiB. Records that lie in no shard, such as those of a plain folder of photos, get a plain shuffle. The order is the same
on a disk and in a bucket, and with any size of store.

- **Several ranks:** each batch holds its records shard by shard, so a rank mostly fetches only its own shards. Make
  `shards` a multiple of the number of ranks, and `batch` a multiple of `shards`. Uneven shards, and a `repeat` whose
  passes end within a batch, make ranks share more. Under `on_error: skip`, every rank reads whole batches.
- **A resumed epoch** fetches only the shards that have records left.
- **Splits and filters:** long stretches of a plain tar, zip or TFRecord file that hold no wanted record are not
  fetched. A split that is not shuffled is fetched shard by shard too.
- **`explode`, `tile` and `flat_map`:** a record lies in the shard of the one that it was made from.
- **`mix`:** put the shuffle in the spec's own `transforms`. It draws from N shards of each part.
- **`balance`:** put the shuffle after it.
- **`mosaic` and `runtime.service`:** a mosaic's partners and the service's workers are read as under a plain shuffle.

### Working copies

The store cannot keep more data than its budget, so a remote shard in use has a working copy. That is a file with no
name on the store's disk, or in the temporary folder if the store is off. The next shards are fetched meanwhile, and
each copy goes after its last record, or with the process. Working copies do not count towards `PIPE_CACHE_SIZE`, so
leave room for two to four times N shards. An epoch's first batch waits until its shards have come.

### The index of shards

The first `load` reads every tar, TFRecord and Parquet file once, to find and count its records. The store keeps that
index, so a later run starts at once. `pipe audit`, and a step that must see every record first, such as `tile`, read
the shards once more. These values stay in the shards, and are fetched in each epoch:

- **WebDataset, zip and tar, compressed or not:** every member but `cls`, `txt` and `json`.
- **TFRecord, compressed or not:** values of bytes that are longer than 1 KiB.
- **Parquet:** columns of bytes whose values average over 1 KiB, except in a Delta table.
- **JSON Lines and CSV:** none, so an epoch makes no request. But a table that is larger than the store is fetched at
  each `load`, and takes its full size on the store's disk while it is in use.
"""

from __future__ import annotations

import atexit
import bisect
import contextlib
import itertools
import os
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from pipeline_cli.core.diagnostics import notices
from pipeline_cli.core.wording import error_text
from pipeline_cli.io.locations.contents import ArrayContent, Content, Deferred
from pipeline_cli.io.locations.decompression import decompressed
from pipeline_cli.io.locations.failures import FILE_ERRORS
from pipeline_cli.io.locations.remote.background import Task
from pipeline_cli.io.locations.unpacking import pieces_of, unpacked
from pipeline_cli.io.store.store import Store
from pipeline_cli.io.store.transient import scratch_disk

_LARGEST_GAP_BYTES = 2**17  # between wanted ranges; fetching it costs less than another request
_MOST_BYTES_IN_MEMORY = 2**18  # of one copy, so that very many small shards do not each hold an open file
_SECONDS_TO_STOP = 2  # that the end of the process waits for an unpacking

# Given a file as it is stored, gives the bytes that its records' ranges are counted in. Raises one of FILE_ERRORS.
Unpack = Callable[[Content], Iterator[bytes]]


def outgrows_store(size: int, budget: int) -> bool:
    """Whether remote files of this size are more than a store keeps copies of."""
    return size > budget // 2


def decompressing(compression: str, address: str, packed_size: int) -> Unpack:
    return lambda stored: pieces_of(lambda: decompressed(stored.open, compression, address, packed_size))


class Shard(Deferred):
    """A shard's bytes, from a working copy that has them, and else from what `opener` gives."""

    def __init__(
        self,
        stored: Content,
        opener: Callable[[], Content],
        size: int,
        store: Store,
        find_unpack: Callable[[], Unpack | None] = lambda: None,
    ) -> None:
        """`find_unpack` gives None if the records lie in the stored file as they are. It may make a request."""
        super().__init__(opener, size, is_remote=stored.is_remote)
        self.stored, self.store, self.unpack = stored, store, Task(find_unpack).result
        self._copies: tuple[WorkingCopy, ...] = ()
        self._copies_lock = threading.Lock()

    @classmethod
    def plain(cls, stored: Content, store: Store) -> Shard:
        return cls(stored, lambda: stored, stored.size, store)

    @classmethod
    def packed(cls, address: str, stamp: str, stored: Content, unpack: Unpack, size: int, store: Store) -> Shard:
        """Without a working copy it is unpacked into the store, under its address and stamp."""

        def opener() -> Content:
            return ArrayContent(unpacked(address, stamp, store, lambda: unpack(stored)))

        return cls(stored, opener, size, store, lambda: unpack)

    def hold(self, starts: np.ndarray, ends: np.ndarray) -> Callable[[], None]:
        """Starts on a working copy of these ranges. Returns what releases it."""
        copy = WorkingCopy(self, _joined(starts, ends))
        with self._copies_lock:
            self._copies = (*(it for it in self._copies if not it.is_released), copy)
        return copy.release

    def _copies_of(self, start: int, end: int) -> Iterator[WorkingCopy]:
        return (copy for copy in self._copies if copy.covers(start, end))

    def read(self, start: int, end: int) -> bytes:
        if start >= end:
            return b""
        for copy in self._copies_of(start, end):
            if (data := copy.read(start, end)) is not None:
                return data
        return super().read(start, end)

    def expect(self, start: int, end: int) -> None:
        if start < end and not any(self._copies_of(start, end)):
            super().expect(start, end)

    def read_ahead(self, before: int, place: int) -> None:
        if not any(self._copies_of(place, place + 1)):
            super().read_ahead(before, place)

    def for_indexing(self) -> Content:
        """All of it, to be read once. Where the store is full, it is unpacked without pushing other entries out."""
        if not self.stored.can_be_kept() and self.unpack():
            # The usual way explains what fails.
            with contextlib.suppress(*FILE_ERRORS):
                return _Scratch(self.pieces(None), self.store)
        return self.opened()

    def pieces(self, ranges: Sequence[range] | None) -> Iterator[bytes]:
        """The bytes of these ranges, or all. None of them goes to the store."""
        whole = [range(self.stored.size)]
        if not (unpack := self.unpack()):
            return self.stored.read_once(ranges or whole)
        pieces = _until_exit(unpack(_Scratch(self.stored.read_once(whole), self.store)))
        return pieces if ranges is None else _within(pieces, ranges)


class WorkingCopy:
    """Some ranges of a shard, which are fetched in the background. A read waits for them."""

    def __init__(self, shard: Shard, ranges: list[range]) -> None:
        self.is_released, self._process = False, os.getpid()
        self._ranges, self._starts = ranges, [it.start for it in ranges]
        self._places = [0, *itertools.accumulate(map(len, ranges))]
        self._task: Task[Content | None] | None = Task(lambda: self._fetched(shard, ranges)).start()

    def _fetched(self, shard: Shard, ranges: list[range]) -> Content | None:
        try:
            if self.is_released:
                return None
            return _Scratch(itertools.takewhile(lambda _: not self.is_released, shard.pieces(ranges)), shard.store)
        except FILE_ERRORS as error:
            notices.warning("Going on without a working copy of a shard: %s", error_text(error))
            return None

    def covers(self, start: int, end: int) -> bool:
        """Nothing in a forked process, which lacks the thread that fetches, and shares the place in the file."""
        ranges, number = self._ranges, bisect.bisect(self._starts, start) - 1
        return number >= 0 and end <= ranges[number].stop and not self.is_released and self._process == os.getpid()

    def read(self, start: int, end: int) -> bytes | None:
        """A range that it covers. None if it could not be made, or has been released meanwhile."""
        number = bisect.bisect(self._starts, start) - 1
        shift = self._places[number] - self._starts[number]
        content = task.result() if (task := self._task) else None
        return content.read(start + shift, end + shift) if content and end + shift <= content.size else None

    def release(self) -> None:
        """Takes no lock, since the garbage collector may call it on any thread."""
        self.is_released, self._task = True, None


class _Scratch(Content):
    """Bytes in a file with no name, which lasts as long as this does."""

    def __init__(self, pieces: Iterable[bytes], store: Store) -> None:
        self._lock = threading.Lock()
        self._file = tempfile.SpooledTemporaryFile(_MOST_BYTES_IN_MEMORY, dir=scratch_disk(store))  # noqa: SIM115
        # Closing it at exit would fail a thread that still writes, before `_stop_unpacking` can stop that thread.
        weakref.finalize(self, self._file.close).atexit = False
        self.size = sum(map(self._file.write, pieces))
        self._file.flush()

    def read(self, start: int, end: int) -> bytes:
        with self._lock:
            self._file.seek(start)
            return self._file.read(end - start)


_is_exiting = threading.Event()
# For each unpacking that is under way, what tells that it has stopped.
_unpackings: set[threading.Event] = set()


def _until_exit(pieces: Iterator[bytes]) -> Iterator[bytes]:
    """A thread that is inside Arrow when Python shuts down aborts the process, so it is stopped before that."""
    _unpackings.add(stopped := threading.Event())
    try:
        while not _is_exiting.is_set():
            if (piece := next(pieces, None)) is None:
                return
            yield piece
        raise RuntimeError("the process is ending")
    finally:
        # Its files are closed now, and not later.
        del pieces
        stopped.set()
        _unpackings.discard(stopped)


@atexit.register
def _stop_unpacking() -> None:
    _is_exiting.set()
    for stopped in list(_unpackings):
        stopped.wait(_SECONDS_TO_STOP)


def _joined(starts: np.ndarray, ends: np.ndarray) -> list[range]:
    """Ranges in order that cover all of these, and any small gaps between them."""
    order = np.argsort(starts)
    starts, ends = starts[order], np.maximum.accumulate(ends[order])
    breaks = np.flatnonzero(starts[1:] - ends[:-1] > _LARGEST_GAP_BYTES)
    return list(map(range, starts[[0, *breaks + 1]].tolist(), ends[[*breaks, -1]].tolist()))


def _within(pieces: Iterator[bytes], ranges: Sequence[range]) -> Iterator[bytes]:
    """The parts of a stream that lie in some ranges, which come in order."""
    piece, place = b"", 0
    for wanted in ranges:
        while True:
            yield piece[max(wanted.start - place, 0) : wanted.stop - place]
            if wanted.stop <= place + len(piece):
                break
            place += len(piece)
            if (following := next(pieces, None)) is None:
                return
            piece = following
