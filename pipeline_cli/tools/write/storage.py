"""The few things that writing does to a folder, on a disk or in a bucket. A file is never seen half written."""

from __future__ import annotations

import contextlib
import io
import os
import shutil
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, cast

from pipeline_cli.core.diagnostics import refusal
from pipeline_cli.io.atomic_writes import FOLDER_LOCK, is_scratch, replacing, temporary_folder, writing
from pipeline_cli.io.locations.addresses import is_remote, is_web
from pipeline_cli.io.locations.failures import unreachable
from pipeline_cli.io.locations.lookup_cache import lookup_cache
from pipeline_cli.io.locations.remote.providers import Provider

# Members and frames are gathered into writes of this many bytes.
_BUFFER_BYTES = 2**20
# The disk is set to work each time that a file has grown by this many bytes.
_FLUSH_BYTES = 2**24


class Storage(ABC):
    """A folder, whose files go by their paths below it. Nothing is remembered, since others may write there too."""

    def __init__(self, address: str) -> None:
        self.address = address

    @abstractmethod
    def claimed(self) -> contextlib.AbstractContextManager[None]:
        """Makes the folder, and keeps other writers out of it where that can be done."""

    @abstractmethod
    def sizes(self, subfolder: str = "") -> dict[str, int]:
        """The size of each file, and 0 for each folder, by its name. Empty if there is no such folder."""

    @abstractmethod
    def size(self, name: str) -> int | None:
        """None if there is no such file."""

    @abstractmethod
    def read(self, name: str) -> bytes | None:
        """None if there is no such file."""

    @abstractmethod
    def creating(self, name: str) -> contextlib.AbstractContextManager[IO[bytes]]:
        """A file that gets this name once the block has ended well."""

    @abstractmethod
    def move(self, old: str, new: str) -> None:
        """Raises FileNotFoundError if it is gone."""

    @abstractmethod
    def delete(self, name: str) -> None:
        """Removes a file, if it is there."""

    def remove_empty(self, subfolder: str) -> None:  # noqa: B027
        """Removes a folder that holds no finished file. A bucket has no folders."""

    def write(self, name: str, content: bytes) -> None:
        with self.creating(name) as file:
            file.write(content)


def storage_at(address: str) -> Storage:
    if is_web(address):
        raise refusal("invalid-value", "a web address can only be read", address, hint="Write to a bucket or a folder.")
    return _Bucket(address) if is_remote(address) else _Disk(address)


class _FlushedEarly(io.FileIO):
    """Goes to the disk while it is still being written, so that the flush at its end has little to wait for."""

    _waiting = 0

    def write(self, data: Any) -> int:
        count = super().write(data)
        self._waiting += count
        # On Linux, this advice starts to write what has changed, and does not wait.
        if self._waiting >= _FLUSH_BYTES and sys.platform == "linux":
            os.posix_fadvise(self.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            self._waiting = 0
        return count


class _Disk(Storage):
    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        from filelock import FileLock, Timeout

        with contextlib.ExitStack() as stack:
            with writing(self.address):
                os.makedirs(self.address, exist_ok=True)
                try:
                    stack.enter_context(FileLock(Path(self.address, FOLDER_LOCK), timeout=0))
                except Timeout:
                    raise refusal("output-in-use", "another `pipe write` is writing here", self.address) from None
            yield

    def sizes(self, subfolder: str = "") -> dict[str, int]:
        folder = Path(self.address, subfolder)
        if folder.is_file():
            raise refusal("output-exists", "this is a file, and shards need a folder", folder)
        paths = [path for path in folder.iterdir() if not is_scratch(path)] if folder.is_dir() else []
        return {path.name: path.stat().st_size if path.is_file() else 0 for path in paths}

    def size(self, name: str) -> int | None:
        path = Path(self.address, name)
        return path.stat().st_size if path.is_file() else None

    def read(self, name: str) -> bytes | None:
        path = Path(self.address, name)
        return path.read_bytes() if path.is_file() else None

    @contextlib.contextmanager
    def creating(self, name: str) -> Iterator[IO[bytes]]:
        path = Path(self.address, name)
        with replacing(path) as temporary, io.BufferedWriter(_FlushedEarly(temporary, "w"), _BUFFER_BYTES) as file:
            yield file

    def move(self, old: str, new: str) -> None:
        Path(self.address, new).parent.mkdir(exist_ok=True)
        Path(self.address, old).replace(Path(self.address, new))

    def delete(self, name: str) -> None:
        Path(self.address, name).unlink(missing_ok=True)

    def remove_empty(self, subfolder: str) -> None:
        # Under the lock, what is unfinished there is a dead writer's.
        if not self.sizes(subfolder):
            shutil.rmtree(Path(self.address, subfolder), ignore_errors=True)


class _Bucket(Storage):
    @property
    def _provider(self) -> Provider:
        return cast(Provider, lookup_cache().fetcher.listings.provider(self.address))

    def claimed(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def sizes(self, subfolder: str = "") -> dict[str, int]:
        with contextlib.suppress(FileNotFoundError):
            entries = self._provider.entries(f"{self.address}/{subfolder}".rstrip("/"), deep=False)
            return {name: status.size for name, status in entries.items()}
        return {}

    def size(self, name: str) -> int | None:
        with contextlib.suppress(FileNotFoundError):
            return self._provider.status(f"{self.address}/{name}").size
        return None

    def read(self, name: str) -> bytes | None:
        with contextlib.suppress(FileNotFoundError):
            status = self._provider.status(address := f"{self.address}/{name}")
            return self._provider.read(address, status, 0, status.size) if status.size else b""
        return None

    @contextlib.contextmanager
    def creating(self, name: str) -> Iterator[IO[bytes]]:
        address = f"{self.address}/{name}"
        with temporary_folder(address) as folder:
            with writing(folder / "file"), open(folder / "file", "wb", _BUFFER_BYTES) as file:
                yield file
            try:
                self._provider.write(str(folder / "file"), address)
            except FileNotFoundError:
                raise unreachable("no-bucket", "there is no such place to write to", address) from None

    def move(self, old: str, new: str) -> None:
        self._provider.copy(f"{self.address}/{old}", f"{self.address}/{new}")
        self.delete(old)

    def delete(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._provider.delete(f"{self.address}/{name}")
