"""Remote files by range. They are fetched in large pieces, many at once, and each piece is kept."""

from __future__ import annotations

import functools
import itertools
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import IO, TYPE_CHECKING, cast

from pipeline_cli.io.locations.addresses import is_web, parent, split_origin
from pipeline_cli.io.locations.contents import Content, Status
from pipeline_cli.io.locations.decompression import MAGIC_BYTES, Opener, compression_by_content
from pipeline_cli.io.locations.failures import changed_object, is_a_directory, network_failure, no_such_file
from pipeline_cli.io.locations.remote.background import Task
from pipeline_cli.io.locations.remote.copies import Copies, Piece
from pipeline_cli.io.locations.remote.encodings import decoder
from pipeline_cli.io.locations.remote.listings import Listings, has_one_spelling
from pipeline_cli.io.locations.remote.providers import Provider, missing_extra
from pipeline_cli.io.store.store import Store

if TYPE_CHECKING:
    from pipeline_cli.io.locations.remote.direct_requests import DirectRequests

# Large enough that a request's delay is small beside its transfer.
PIECE_BYTES = 2**22
_PIECES_AHEAD = 16
# For each shard that is being copied. Several are at once.
_BYTES_AHEAD_OF_A_COPY = 2**23
# The memory for pieces that the store does not keep.
_MOST_BYTES_UNSTORED = 2**29
# The memory for small files that have been fetched and not yet read.
_MOST_BYTES_UNREAD = 2**26
_SECONDS_BETWEEN_CHECKS = 10
# Enough for most data sets' classes.
_FOLDERS_REMEMBERED = 4096
# In place of a range, asks for all of a file.
_WHOLE_FILE = range(0)
_DIRECT_SCHEMES = ("s3://", "s3a://", "http://", "https://")


class Fetcher:
    """Downloads pieces of remote files in the background, each once, and serves reads from their copies."""

    def __init__(self, store: Store, current: Callable[[], Fetcher]) -> None:
        """`current` gives the calling process's own fetcher, since connections do not survive a fork."""
        self.current = current
        self.listings, self.copies = Listings(), Copies(store)
        self._direct: DirectRequests | None = None
        self._lock = threading.Lock()
        # By the piece, or by the address of a file that is downloaded whole because its version is not known.
        self._under_way: dict[Piece | str, Task[None]] = {}
        self._unstored, self._unread = _PiecesInMemory(_MOST_BYTES_UNSTORED), _PiecesInMemory(_MOST_BYTES_UNREAD)
        # Large files that the store did not keep, from servers that give no ranges.
        self._downloads: dict[str, IO[bytes]] = {}
        self._version_checked_at: dict[str, float] = {}
        self._encodings: dict[str, str] = {}

    def status(self, address: str) -> Status | None:
        address = self.listings.spelled(address)
        if address in self._under_way:
            self._finish(address, functools.partial(self._download, address))
        if (status := self.listings.status(address)) and not status.stamp:
            self._finish(address, functools.partial(self._download, address))
        return self.listings.known[address]

    def file(self, address: str) -> RemoteFile:
        """Raises OSError unless it is one."""
        if (status := self.status(address)) is None:
            raise no_such_file(address)
        if status.is_folder:
            raise is_a_directory(address)
        return RemoteFile(self, self.listings.spelled(address), status)

    def read_start(self, address: str, size: int) -> bytes | None:
        """The first bytes alone, by a request of their own. None where reading the file in the usual way is better."""
        file, address = self.file(address), self.listings.spelled(address)
        status = self.listings.known[address]
        if not (status and status.has_ranges and status.size > size > 0) or self.has(file.pieces(0, 1)[0]):
            return None
        # It is kept as any other piece is, so that a later run need not ask again.
        piece = file.pieces(0, 1)[0]._replace(end=size)
        self.start(piece, status)
        start = self.read(piece, status, 0, size)
        # It may have a `Content-Encoding`.
        return None if status.encoding or compression_by_content(start) else start

    def encoding(self, address: str) -> str:
        """The `Content-Encoding` of an object whose listing did not tell it."""
        if address not in self._encodings:
            self._encodings[address] = cast(Provider, self.listings.provider(address)).encoding(address)
        return self._encodings[address]

    def list_folders_of(self, addresses: Iterable[str]) -> None:
        """Where that is the cheapest way to their statuses."""
        self.listings.list_folders_of([it for it in addresses if it not in self._under_way])

    def expect(self, addresses: Sequence[str]) -> None:
        """Starts on files that will be read from their starts."""
        known = self.listings.known
        for address in addresses:
            if address not in known and address not in self._under_way and self._needs_no_status(address):
                self._begin(address, functools.partial(self._download, address), direct_range=_WHOLE_FILE)
        waiting = [it for it in addresses if it not in self._under_way]
        self.listings.list_folders_of(waiting)
        for address in waiting:
            if (status := known.get(address)) and status.stamp and not status.is_folder:
                RemoteFile(self, address, status).start()
            else:
                Task(functools.partial(self._start_file, address)).start()

    def _needs_no_status(self, address: str) -> bool:
        """Whether to fetch it at once, since the answer tells its status, and no copy could save the request."""
        if not address.startswith(_DIRECT_SCHEMES) or self.copies.had_group(_folder_group(address)):
            return False
        provider = self.listings.provider(address)
        return not isinstance(provider, Provider) or (provider.has_answered and has_one_spelling(address))

    def _start_file(self, address: str) -> None:
        self.file(address).start()

    def has(self, piece: Piece) -> bool:
        is_here = piece in self._unstored.pieces or piece in self._unread.pieces
        return is_here or piece in self._under_way or self.copies.may_hold(piece)

    def start(self, piece: Piece, status: Status) -> None:
        if self.has(piece):
            return
        direct_range: range | None = _WHOLE_FILE
        if piece.size < status.size:
            direct_range = range(piece.start, piece.end) if status.has_ranges else None
        self._begin(piece, functools.partial(self._fetch, piece, status), direct_range=direct_range)

    def read(self, piece: Piece, status: Status, start: int, end: int) -> bytes:
        """A range of the piece, counted from its start."""
        attempts, fetch = itertools.count(), functools.partial(self._fetch, piece, status)
        if piece in self._under_way:
            # Its copy may be half written.
            self._finish(piece, fetch)
        while True:
            if (data := self._unstored.pieces.get(piece) or self._unread.pop(piece)) is not None:
                return data[start:end]
            if (data := self.copies.read(piece, start, end)) is not None:
                return data
            if next(attempts) > 2:
                self.copies.give_up(OSError("what is written there cannot be read back"))
            self._finish(piece, fetch)

    def forget(self, pieces: Iterable[Piece]) -> None:
        for piece in pieces:
            self._unstored.pop(piece)

    def _begin(self, key: Piece | str, work: Callable[[], None], *, direct_range: range | None = None) -> Task[None]:
        """Starts the work, unless it is under way. With `direct_range`, a direct request is tried first.

        The work must do nothing if it has been done. A task that fails stays until its result has been asked for.
        """

        def run() -> None:
            # The lock is held until `direct_request` is set.
            with self._lock:
                earlier = direct_request
            if earlier:
                earlier.wait()
            work()
            self._under_way.pop(key, None)

        def on_answer(found: tuple[Status, bytes] | None) -> None:
            if found and self._keep_direct_answer(key, *found):
                self._under_way.pop(key, None)
            else:
                task.start()

        with self._lock:
            if running := self._under_way.get(key):
                return running
            address, direct_request = key if isinstance(key, str) else key.address, None
            direct = self._direct_requests(address)
            task = self._under_way[key] = Task(run)
            if direct and direct_range is not None:
                direct_request = direct.begin(address, direct_range, on_answer)
        return task if direct_request else task.start()

    def _direct_requests(self, address: str) -> DirectRequests | None:
        """Only the extras for S3 and the web bring their libraries."""
        if not address.startswith(_DIRECT_SCHEMES):
            return None
        if self._direct is None:
            try:
                from pipeline_cli.io.locations.remote.direct_requests import DirectRequests
            except ImportError as error:
                raise missing_extra(address, error) from None
            self._direct = DirectRequests(self.listings, PIECE_BYTES)
        return self._direct

    def _keep_direct_answer(self, key: Piece | str, status: Status, data: bytes) -> bool:
        """Returns whether it is the version that was wanted."""
        if isinstance(key, Piece):
            if is_wanted := (status.stamp, len(data)) == (key.stamp, key.size):
                self._keep(key, data, is_awaited=key.size == status.size)
            return is_wanted
        for piece in RemoteFile(self, key, status).pieces(0, status.size):
            self._keep(piece, data[piece.start : piece.end], is_awaited=True)
        self.listings.known[key] = status
        return True

    def _finish(self, key: Piece | str, work: Callable[[], None]) -> None:
        try:
            self._begin(key, work).result()
        except Exception:
            self._under_way.pop(key, None)
            raise

    def _fetch(self, piece: Piece, status: Status) -> None:
        address, size = piece.address, piece.size
        if piece in self._unstored.pieces or self.copies.may_hold(piece):
            return
        if size < status.size and not status.has_ranges:
            return self._fetch_without_ranges(piece)
        provider = self.listings.provider(address)
        data = provider.read(address, status, piece.start, piece.end)
        # The pieces of two versions must never be taken for one file. A web server's answer has told its version.
        since_check = time.monotonic() - self._version_checked_at.get(address, 0)
        is_due = size == PIECE_BYTES or piece.end == status.size or since_check > _SECONDS_BETWEEN_CHECKS
        if len(data) != size or (size < status.size and is_due and not is_web(address)):
            self._version_checked_at[address] = time.monotonic()
            if provider.status(address).stamp != status.stamp:
                raise changed_object(address)
        if len(data) != size:
            raise network_failure(f"only {len(data):,} of {size:,} bytes came", address)
        self._keep(piece, data)

    def _fetch_without_ranges(self, piece: Piece) -> None:
        address = piece.address
        if address not in self._downloads:
            self._finish(address, functools.partial(self._download, address, piece))
        if (status := self.listings.known[address]) is None or status.stamp != piece.stamp:
            raise changed_object(address)
        if file := self._downloads.get(address):
            with self._lock:
                file.seek(piece.start)
                data = file.read(piece.size)
            self._keep(piece, data)

    def _download(self, address: str, wanted: Piece | None = None) -> None:
        if self._has_downloaded(address, wanted):
            return
        if not is_web(address):
            # The direct request did not do. Where objects are large or missing, a listing serves better.
            self.copies.note_group(_folder_group(address))
            if (found := self.listings.status(address)) and not found.is_folder:
                RemoteFile(self, address, found).start()
            return
        try:
            status, file = self.listings.web(address).download(address)
        except FileNotFoundError:
            self.listings.known[address] = None
            return
        file.seek(0)
        for piece in RemoteFile(self, address, status).pieces(0, status.size):
            if not self._keep(piece, file.read(piece.size)) and status.size > PIECE_BYTES:
                self._downloads[address] = file
                break
        self.listings.known[address] = status

    def _has_downloaded(self, address: str, wanted: Piece | None) -> bool:
        """Another thread may have finished just before this one began."""
        if wanted:
            return address in self._downloads or self.copies.may_hold(wanted)
        status = self.listings.known.get(address)
        return bool(status and status.stamp)

    def _keep(self, piece: Piece, data: bytes, *, is_awaited: bool = False) -> bool:
        """Returns whether the store took it."""
        is_stored = bool(piece.group) and self.copies.write(piece, data)
        if not is_stored:
            self._unstored.add(piece, data)
        elif is_awaited:
            self._unread.add(piece, data)
        return is_stored


class _PiecesInMemory:
    """Up to a size, past which the oldest go."""

    def __init__(self, most_bytes: int) -> None:
        self.pieces: dict[Piece, bytes] = {}
        self._bytes_left, self._lock = most_bytes, threading.Lock()

    def add(self, piece: Piece, data: bytes) -> None:
        with self._lock:
            self._bytes_left -= len(data) - len(self.pieces.pop(piece, b""))
            self.pieces[piece] = data
            while self._bytes_left < 0 and len(self.pieces) > 1:
                self._bytes_left += len(self.pieces.pop(next(iter(self.pieces))))

    def pop(self, piece: Piece) -> bytes | None:
        with self._lock:
            data = self.pieces.pop(piece, None)
            self._bytes_left += len(data or b"")
        return data


class RemoteFile(Content):
    """A remote file's bytes as they are stored."""

    is_remote = True

    def __init__(self, fetcher: Fetcher, address: str, status: Status) -> None:
        self._own_fetcher, self._process = fetcher, os.getpid()
        self._address, self._status, self.size = address, status, status.size
        self._group = address if status.size > PIECE_BYTES else _folder_group(address)

    @property
    def _fetcher(self) -> Fetcher:
        return self._own_fetcher if self._process == os.getpid() else self._own_fetcher.current()

    def pieces(self, start: int, end: int) -> list[Piece]:
        firsts = range(start - start % PIECE_BYTES, min(end, self.size), PIECE_BYTES)
        return [
            Piece(self._group, self._address, self._status.stamp, first, min(first + PIECE_BYTES, self.size))
            for first in firsts
        ]

    def _pieces_to_read(self, start: int, end: int) -> list[Piece]:
        """A piece that cannot be kept is not worth fetching for one record."""
        fetcher, pieces = self._fetcher, self.pieces(start, end)
        is_worth_it = self.size <= PIECE_BYTES or end - start >= PIECE_BYTES or fetcher.copies.has_room(PIECE_BYTES)
        if is_worth_it or not self._status.has_ranges or all(map(fetcher.has, pieces)):
            return pieces
        return [Piece("", self._address, self._status.stamp, start, end)]

    def decoder(self, whole: bytes | None = None) -> Opener | None:
        """Opens the file's own bytes, if it is stored with a `Content-Encoding`. `whole` spares reading it again."""
        encoding = self._status.encoding
        if encoding is None:
            # S3 has to be asked about each object, which its first bytes usually make needless.
            is_at_hand = self.size <= PIECE_BYTES or self._fetcher.has(self.pieces(0, 1)[0])
            if whole is not None or is_at_hand:
                head = self.read(0, min(MAGIC_BYTES, self.size)) if whole is None else whole
                if not compression_by_content(head):
                    return None
            encoding = self._fetcher.encoding(self._address)
        return decoder(self, encoding, self._address)

    def start(self) -> None:
        self._start(self.pieces(0, 1))

    def expect(self, start: int, end: int) -> None:
        if start < end:
            self._start(self._pieces_to_read(start, end))

    def read_ahead(self, before: int, place: int) -> None:
        pieces_moved = place // PIECE_BYTES - before // PIECE_BYTES
        if pieces_moved == 1:
            # It is being read in order.
            self._start(self.pieces(place, place + 1 + _PIECES_AHEAD * PIECE_BYTES))
        elif pieces_moved or before == place:
            self._start(self.pieces(place, place + 1))

    def _start(self, pieces: list[Piece]) -> None:
        for piece in pieces:
            self._fetcher.start(piece, self._status)

    def read(self, start: int, end: int) -> bytes:
        if start >= end:
            return b""
        pieces, parts = self._pieces_to_read(start, end), []
        for number, piece in enumerate(pieces):
            self._start(pieces[number + 1 : number + 1 + _PIECES_AHEAD])
            first, last = max(start, piece.start) - piece.start, min(end, piece.end) - piece.start
            parts.append(self._fetcher.read(piece, self._status, first, last))
        return b"".join(parts)

    def can_be_kept(self) -> bool:
        return self._fetcher.copies.has_room(self.size)

    def read_once(self, ranges: Iterable[range]) -> Iterator[bytes]:
        fetcher = self._fetcher
        # Each piece that is under way, with the range of it that is wanted.
        waiting: deque[tuple[Piece, int, int]] = deque()
        for wanted in ranges:
            for whole in self.pieces(wanted.start, wanted.stop):
                start, end = max(wanted.start, whole.start), min(wanted.stop, whole.end)
                piece = whole
                if self._status.has_ranges and not fetcher.has(whole):
                    piece = whole._replace(group="", start=start, end=end)
                fetcher.start(piece, self._status)
                waiting.append((piece, start - piece.start, end - piece.start))
                while len(waiting) > _PIECES_AHEAD or sum(it.size for it, *_ in waiting) > _BYTES_AHEAD_OF_A_COPY:
                    yield self._taken(*waiting.popleft())
        while waiting:
            yield self._taken(*waiting.popleft())

    def _taken(self, piece: Piece, start: int, end: int) -> bytes:
        data = self._fetcher.read(piece, self._status, start, end)
        if not piece.group:
            self._fetcher.forget([piece])
        return data

    def forget(self) -> None:
        """Frees the memory of those of its pieces that the store has not taken."""
        self._fetcher.forget(self.pieces(0, self.size))


def _folder_group(address: str) -> str:
    """At most two folders deep, so that a data set is one entry of the store however it is laid out."""
    return _group_of_folder(address[: address.rfind("/") + 1] if address.count("/") > 2 else f"{address}/")


@functools.lru_cache(_FOLDERS_REMEMBERED)
def _group_of_folder(folder: str) -> str:
    origin, path = split_origin(parent(folder))
    return origin + "/".join(path.split("/")[:3]) + "/"
