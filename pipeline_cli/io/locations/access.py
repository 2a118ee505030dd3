"""Listing and reading at any address. A plain local file is tried first, and costs nothing more for the others."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import posixpath
import stat
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import IO, Any

import numpy as np

from pipeline_cli.core.diagnostics import refusal
from pipeline_cli.core.wording import error_text
from pipeline_cli.io.locations.addresses import archives_above, file_name, is_remote, is_web, names_archive
from pipeline_cli.io.locations.archives.base import Archive
from pipeline_cli.io.locations.contents import ArrayContent, Content, LocalFile, Status
from pipeline_cli.io.locations.decompression import Opener
from pipeline_cli.io.locations.failures import FILE_ERRORS, is_a_directory, no_such_file
from pipeline_cli.io.locations.lookup_cache import lookup_cache
from pipeline_cli.io.locations.remote.background import IN_FLIGHT, Task, in_parallel
from pipeline_cli.io.locations.shards import Shard
from pipeline_cli.io.locations.unpacking import pieces_of, unpacked
from pipeline_cli.io.store.mapping import changed_file

_BYTES_AHEAD = 2**26
# Of files that are larger than this together, what the store has no room for leaves memory once it has been read.
_MOST_BYTES_REMEMBERED = 2**27
# An object with a `Content-Encoding` that is larger than this, in bytes, is decoded into the store.
_MOST_DECODED_IN_MEMORY = 2**20


def status_of(address: str) -> Status | None:
    """None if nothing is there. An archive is a file here."""
    remote = is_remote(address)
    if not remote:
        try:
            found = os.stat(address)
        except NotADirectoryError:
            # A part of the path is a file, which may be an archive.
            pass
        except (OSError, ValueError):
            return None
        else:
            # The change time catches an edit that restored the modification time, as `cp -p` does.
            stamp = f"{found.st_size},{found.st_mtime_ns},{found.st_ctime_ns}"
            return Status(found.st_size, stamp, stat.S_ISDIR(found.st_mode))
    if inside := _in_archive(address):
        archive, name = inside
        return archive.status(name)
    return lookup_cache().fetcher.status(address) if remote else None


def statuses_of(addresses: Sequence[str]) -> list[Status | None]:
    """With few requests, or else with many at once."""
    if remote := [it for it in addresses if is_remote(it) and not archives_above(it)]:
        fetcher = lookup_cache().fetcher
        fetcher.list_folders_of(remote)
        list(in_parallel(status_of, [it for it in remote if it not in fetcher.listings.known]))
    return list(map(status_of, addresses))


def stamps_of(addresses: Sequence[str]) -> list[str]:
    """Each file's state, found without reading it."""
    return [status.stamp if status else "absent" for status in statuses_of(addresses)]


def stamp_file(address: str) -> str:
    return stamps_of([address])[0]


def stamp_files(addresses: Iterable[str]) -> str:
    """A key for the files' names and states."""
    state, addresses = hashlib.sha256(), list(addresses)
    for address, stamp in zip(addresses, stamps_of(addresses), strict=True):
        state.update(os.fsencode(f"{address}\0{stamp}\0"))
    return state.hexdigest()[:32]


def current_stamps(files: Sequence[str]) -> dict[str, str]:
    return dict(zip(files, stamps_of(files), strict=True))


def check_stamps(stamps: Mapping[str, str]) -> None:
    """Names a file that has changed since, so that new content is never kept under an old key."""
    for file, stamp in current_stamps(list(stamps)).items():
        if stamp != stamps[file]:
            raise changed_file(file)


def size_of(address: str) -> int:
    """0 for anything but a file."""
    status = status_of(address)
    return status.size if status and not status.is_folder else 0


def packed_size(address: str) -> int:
    """The size by which a file's expansion is judged. Packing it again, into an archive, must not raise its limit."""
    return min(map(size_of, [address, *filter(is_file, archives_above(address))]))


def _is_folder(address: str) -> bool | None:
    """None if nothing is there."""
    if is_remote(address) and not _in_archive(address):
        return lookup_cache().fetcher.listings.is_folder(address)
    status = status_of(address)
    return status.is_folder if status else None


def exists(address: str) -> bool:
    return _is_folder(address) is not None


def is_file(address: str) -> bool:
    return _is_folder(address) is False


def is_folder(address: str) -> bool:
    """An archive is none, although `children` lists it."""
    return _is_folder(address) is True


def is_archive(address: str) -> bool:
    return names_archive(address) and is_file(address)


def children(folder: str, *, deep: bool = False) -> dict[str, bool]:
    """Whether each is a folder, by its name. `deep` says that all below will be asked for too. Raises OSError."""
    if inside := _in_archive(f"{folder}/"):
        archive, name = inside
        return archive.children(name.rstrip("/"))
    if is_remote(folder):
        listings = lookup_cache().fetcher.listings
        return listings.children(listings.spelled(folder), deep=deep)
    with os.scandir(folder) as entries:
        return {entry.name: entry.is_dir() for entry in entries}


def read_bytes(address: str) -> bytes:
    """Raises OSError."""
    if not is_remote(address):
        with contextlib.suppress(NotADirectoryError), open(address, "rb", buffering=0) as file:
            return file.read()
    if inside := _file_in_archive(address):
        archive, name = inside
        return archive.read(name)
    if not is_remote(address):
        return LocalFile(address).read_all()
    if is_web(address):
        # One request then gives both its status and its bytes.
        expect([address])
    remote = lookup_cache().fetcher.file(address)
    data = remote.read_all()
    return _read_decoded(opener) if (opener := remote.decoder(data)) else data


def _read_decoded(opener: Opener, most: int = -1) -> bytes:
    try:
        with opener() as stream:
            return stream.read(most)
    except FILE_ERRORS as error:
        raise OSError(f"its Content-Encoding cannot be undone: {error_text(error)}") from None


def read_start(address: str, size: int) -> bytes:
    """Up to `size` bytes from the start of a file. Of a remote one, little more is fetched. Raises OSError."""
    if is_remote(address) and not _in_archive(address) and (start := lookup_cache().fetcher.read_start(address, size)):
        return start
    with open_file(address) as file:
        return file.read(size)


def open_file(address: str) -> IO[bytes]:
    """The bytes as they lie. The stream need not be able to seek. Raises OSError."""
    if not is_remote(address):
        with contextlib.suppress(NotADirectoryError):
            return open(address, "rb")
    if inside := _file_in_archive(address):
        archive, name = inside
        return archive.open(name)
    return content_of(address).open()


def content_of(address: str) -> Content:
    """The bytes as they lie. Raises OSError or EOFError."""
    if inside := _file_in_archive(address):
        archive, name = inside
        if content := archive.content(name):
            return content
        return _through_store(address, stamp_file(address), functools.partial(open_file, address))
    if not is_remote(address):
        return LocalFile(address)
    remote = lookup_cache().fetcher.file(address)
    if not (decoded := remote.decoder()):
        return remote
    if len(data := _read_decoded(decoded, _MOST_DECODED_IN_MEMORY)) < _MOST_DECODED_IN_MEMORY:
        return ArrayContent(np.frombuffer(data, np.uint8))
    return _through_store(address, f"{stamp_file(address)},decoded", decoded)


def _through_store(address: str, stamp: str, opener: Opener) -> Content:
    return ArrayContent(unpacked(address, stamp, lookup_cache().store, lambda: pieces_of(opener)))


def expect(addresses: Sequence[str]) -> None:
    """Starts to fetch those that are remote. Whatever fails is raised when the file is read."""
    if not (remote := list(filter(is_remote, addresses))):
        return
    files = []
    for address in remote:
        if inside := _in_archive(address):
            archive, name = inside
            status = archive.status(name)
            if status and not status.is_folder:
                archive.expect(name)
        else:
            files.append(address)
    lookup_cache().fetcher.expect(files)


def member_range(address: str) -> tuple[Shard, int, int] | None:
    """The archive that holds a file, and where the file starts and ends in it. None if there is no such file."""
    if not (inside := _in_archive(address)):
        return None
    archive, name = inside
    status, shard = archive.status(name), archive.whole
    return (shard, *archive.bounds(name)) if isinstance(shard, Shard) and status and not status.is_folder else None


def with_prefetch(addresses: Sequence[str]) -> Iterator[str]:
    """Each address, while the starts of the next ones are fetched."""
    if not any(map(is_remote, addresses)):
        yield from addresses
        return
    sizes_ahead: deque[int] = deque()
    statuses = statuses_of(addresses)
    is_large = sum(status.size for status in statuses if status) > _MOST_BYTES_REMEMBERED
    for number, address in enumerate(addresses):
        most_files = min(2 * IN_FLIGHT, len(addresses) - number)
        while len(sizes_ahead) < most_files and sum(sizes_ahead) < _BYTES_AHEAD:
            following = number + len(sizes_ahead)
            sizes_ahead.append(_fetch_start(addresses[following], statuses[following]))
        yield address
        if sizes_ahead.popleft() and is_large and not _in_archive(address):
            lookup_cache().fetcher.file(address).forget()


def _fetch_start(address: str, status: Status | None) -> int:
    """Returns how many bytes are now on their way."""
    if not (status and status.size and is_remote(address)):
        return 0
    size = min(status.size, _BYTES_AHEAD // 2)
    if _in_archive(address):
        expect([address])
    else:
        lookup_cache().fetcher.file(address).expect(0, size)
    return size


def _file_in_archive(address: str) -> tuple[Archive[Any], str] | None:
    """Raises OSError if it lies in an archive, but is no file there."""
    if not (inside := _in_archive(address)):
        return None
    archive, name = inside
    if (status := archive.status(name)) is None:
        raise no_such_file(address)
    if status.is_folder:
        raise is_a_directory(address)
    return inside


def _in_archive(address: str) -> tuple[Archive[Any], str] | None:
    """The archive, and the name in it."""
    for above in archives_above(address):
        archives = lookup_cache().archives
        task = archives.get(above) or archives.setdefault(above, Task(functools.partial(_open_archive, above)))
        try:
            archive = task.result()
        except Exception:
            archives.pop(above, None)
            raise
        if archive:
            name = address[len(above) + 1 :]
            return archive, posixpath.normpath(name) if "./" in name or "//" in name else name
    return None


def _open_archive(address: str) -> Archive[Any] | None:
    from pipeline_cli.io.locations.archives.tars import Tar
    from pipeline_cli.io.locations.archives.zips import Zip

    if not is_file(address):
        return None
    try:
        if file_name(address).lower().endswith(".zip"):
            return Zip(address, Shard.plain(content_of(address), lookup_cache().store), packed_size(address))
        return Tar(address, content_of(address), stamp_file(address), lookup_cache().store, packed_size(address))
    except (OSError, EOFError) as error:
        raise refusal("unreadable-file", f"the archive cannot be read: {error_text(error)}", address) from None
