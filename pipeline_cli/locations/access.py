"""Listing and reading at any address. A plain local file is tried first, and costs nothing more for the others."""

from __future__ import annotations

import contextlib
import errno
import functools
import hashlib
import os
import posixpath
import stat
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import IO, Any

from pipeline_cli.diagnostics import refusal
from pipeline_cli.locations.addresses import archives_above, file_name, is_remote, is_web, names_archive
from pipeline_cli.locations.archives.base import Archive
from pipeline_cli.locations.contents import Content, Held, LocalFile, Status
from pipeline_cli.locations.failures import no_such_file
from pipeline_cli.locations.remote.background import IN_FLIGHT, Task, in_parallel
from pipeline_cli.locations.unpacking import unpacked
from pipeline_cli.locations.view import view
from pipeline_cli.store.mapping import changed_file

_BYTES_AHEAD = 2**26


def status_of(address: str) -> Status | None:
    """None if nothing is there. An archive is a file here."""
    if not (remote := is_remote(address)):
        try:
            found = os.stat(address)
        except NotADirectoryError:
            pass
        except (OSError, ValueError):
            return None
        else:
            # The change time catches an edit that restored the modification time, as `cp -p` does.
            stamp = f"{found.st_size},{found.st_mtime_ns},{found.st_ctime_ns}"
            return Status(found.st_size, stamp, stat.S_ISDIR(found.st_mode))
    if inside := _in_archive(address):
        return inside[0].status(inside[1])
    return view().fetcher.status(address) if remote else None


def statuses_of(addresses: Sequence[str]) -> list[Status | None]:
    """With few requests, or else with many at once."""
    if remote := [it for it in addresses if is_remote(it) and not archives_above(it)]:
        listings = view().fetcher.listings
        listings.list_folders_of(remote)
        list(in_parallel(status_of, [it for it in remote if it not in listings.known]))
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
    return status.size if (status := status_of(address)) and not status.is_folder else 0


def _is_folder(address: str) -> bool | None:
    """None if nothing is there."""
    if is_remote(address) and not _in_archive(address):
        return view().fetcher.listings.is_folder(address)
    return status.is_folder if (status := status_of(address)) else None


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
        return inside[0].children(inside[1].rstrip("/"))
    if is_remote(folder):
        listings = view().fetcher.listings
        return listings.children(listings.spelled(folder), deep=deep)
    with os.scandir(folder) as entries:
        return {entry.name: entry.is_dir() for entry in entries}


def read_bytes(address: str) -> bytes:
    """Raises OSError."""
    if not is_remote(address):
        with contextlib.suppress(NotADirectoryError), open(address, "rb", buffering=0) as file:
            return file.read()
    if member := _member(address):
        return member[0].read(member[1])
    expect([address] if is_web(address) else [])
    return (content := content_of(address)).read(0, content.size)


def open_file(address: str) -> IO[bytes]:
    """The bytes as they lie. The stream need not be able to seek. Raises OSError."""
    if not is_remote(address):
        with contextlib.suppress(NotADirectoryError):
            return open(address, "rb")
    return member[0].open(member[1]) if (member := _member(address)) else content_of(address).open()


def content_of(address: str) -> Content:
    """The bytes as they lie. Raises OSError or EOFError."""
    if member := _member(address):
        opener = functools.partial(open_file, address)
        return member[0].content(member[1]) or Held(
            unpacked(address, stamp_file(address), view().store, opener, lambda _: None)
        )
    return view().fetcher.file(address) if is_remote(address) else LocalFile(address)


def expect(addresses: Sequence[str]) -> None:
    """Starts to fetch those that are remote. Whatever fails is raised when the file is read."""
    if not (remote := list(filter(is_remote, addresses))):
        return
    fetcher = view().fetcher
    fetcher.listings.list_folders_of(it for it in remote if not archives_above(it))
    for address in remote:
        if not (inside := _in_archive(address)):
            fetcher.expect(address)
        elif (status := inside[0].status(inside[1])) and not status.is_folder:
            inside[0].expect(inside[1])


def in_turn(addresses: Sequence[str]) -> Iterator[str]:
    """Each address, while the starts of the next ones are fetched."""
    if not any(map(is_remote, addresses)):
        yield from addresses
        return
    ahead: deque[int] = deque()
    statuses = statuses_of(addresses)
    for number, address in enumerate(addresses):
        while len(ahead) < min(2 * IN_FLIGHT, len(addresses) - number) and sum(ahead) < _BYTES_AHEAD:
            following, status = addresses[number + len(ahead)], statuses[number + len(ahead)]
            ahead.append(min(status.size, _BYTES_AHEAD // 2) if status and is_remote(following) else 0)
            if ahead[-1] and _in_archive(following):
                expect([following])
            elif ahead[-1]:
                content_of(following).expect(0, ahead[-1])
        yield address
        ahead.popleft()


def _member(address: str) -> tuple[Archive[Any], str] | None:
    """Raises OSError if it lies in an archive, but is no file there."""
    if not (inside := _in_archive(address)):
        return None
    if (status := inside[0].status(inside[1])) is None:
        raise no_such_file(address)
    if status.is_folder:
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), address)
    return inside


def _in_archive(address: str) -> tuple[Archive[Any], str] | None:
    """The archive, and the name in it."""
    for above in archives_above(address):
        archives = view().archives
        task = archives.get(above) or archives.setdefault(above, Task(functools.partial(_opened, above)))
        try:
            archive = task.result()
        except Exception:
            archives.pop(above, None)
            raise
        if archive:
            name = address[len(above) + 1 :]
            return archive, posixpath.normpath(name) if "./" in name or "//" in name else name
    return None


def _opened(address: str) -> Archive[Any] | None:
    from pipeline_cli.locations.archives.tars import Tar
    from pipeline_cli.locations.archives.zips import Zip

    if not is_file(address):
        return None
    try:
        if file_name(address).lower().endswith(".zip"):
            return Zip(address, content_of(address))
        return Tar(address, content_of(address), stamp_file(address), view().store)
    except (OSError, EOFError) as error:
        cause = getattr(error, "strerror", None) or error
        raise refusal("unreadable-file", f"the archive cannot be read: {cause}", address) from None
