"""A local file or folder that stands in for a remote one, for libraries that write only to a disk."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from pathlib import Path
from typing import cast

from pipeline_cli.core.diagnostics import PipeError, refusal
from pipeline_cli.io.atomic_writes import is_scratch, replacing, temporary_folder
from pipeline_cli.io.locations.access import children, is_file, open_file, status_of, with_prefetch
from pipeline_cli.io.locations.addresses import absolute, file_name, is_remote, is_web
from pipeline_cli.io.locations.failures import unreachable
from pipeline_cli.io.locations.lookup_cache import lookup_cache, reset_lookup_cache
from pipeline_cli.io.locations.remote.providers import Provider


class Mirror:
    """For a local address, the path is that address, and nothing is copied."""

    def __init__(self, address: str, path: Path) -> None:
        self.address, self.path, self.is_remote = address, path, is_remote(address)
        # By local file: its state when it last matched the remote one, and that one's stamp.
        self._matched: dict[Path, tuple[tuple[int, int], str]] = {}

    def fetch(self, wanted: Callable[[str], bool] = lambda name: True, folders: Collection[str] = ()) -> None:
        """Of a folder, the files with the wanted names, and all that is in some of its folders."""
        if not self.is_remote:
            return
        files = [self.address] if is_file(self.address) else list(_files_below(self.address, wanted, folders))
        for file in with_prefetch(files):
            copy = Path(f"{self.path}{file.removeprefix(self.address)}")
            with open_file(file) as source, replacing(copy) as temporary, open(temporary, "wb") as target:
                shutil.copyfileobj(source, target)
            status = status_of(file)
            self._matched[copy] = _local_state(copy), status.stamp if status else ""

    def publish(self) -> None:
        """Sends what has changed in the order in which it was written, so the remote one is whole after each file."""
        if not self.is_remote:
            return
        files = [self.path] if self.path.is_file() else filter(Path.is_file, self.path.rglob("*"))
        changed = [file for file in files if self._is_finished(file) and self._has_changed(file)]
        for file in sorted(changed, key=_local_state):
            address = self.address + str(file).removeprefix(str(self.path))
            _, expected_stamp = self._matched.get(file, (None, ""))
            if _remote_stamp(address) != expected_stamp:
                raise refusal(
                    "changed-file", "another process has written this", address, hint="Choose another --output."
                )
            try:
                cast(Provider, lookup_cache().fetcher.listings.provider(address)).write(str(file), address)
            except FileNotFoundError:
                raise unreachable("no-bucket", "there is no such place to write to", address) from None
            self._matched[file] = _local_state(file), _remote_stamp(address)

    def _is_finished(self, file: Path) -> bool:
        return not any(is_scratch(Path(name)) for name in file.relative_to(self.path).parts)

    def _has_changed(self, file: Path) -> bool:
        return file not in self._matched or self._matched[file][0] != _local_state(file)


@contextlib.contextmanager
def mirrored(address: str, *, writes: bool) -> Iterator[Mirror]:
    """It is published if the block ends well."""
    if not is_remote(address):
        yield Mirror(address, Path(absolute(address) if address.startswith("file://") else address))
        return
    address = absolute(address)
    if writes and is_web(address):
        raise refusal("invalid-value", "a web address can only be read", address, hint="Write to a bucket or a folder.")
    reset_lookup_cache(lookup_cache().store)
    with temporary_folder(address) as folder:
        mirror = Mirror(address, Path(folder, file_name(address)))
        try:
            yield mirror
        except PipeError as error:
            named = [
                replace(it, file=it.file and it.file.replace(str(mirror.path), address)) for it in error.diagnostics
            ]
            raise type(error)(*named) from None
        if writes:
            mirror.publish()


def _files_below(folder: str, wanted: Callable[[str], bool], folders: Collection[str] | None) -> Iterator[str]:
    for name, is_folder in children(folder).items():
        # An object may be named as no file can be.
        if name.lstrip("/") in (os.curdir, os.pardir):
            continue
        if not is_folder and wanted(name):
            yield f"{folder}/{name}"
        elif is_folder and (folders is None or name in folders):
            yield from _files_below(f"{folder}/{name}", lambda _: True, None)


def _local_state(file: Path) -> tuple[int, int]:
    status = file.stat()
    return status.st_mtime_ns, status.st_size


def _remote_stamp(address: str) -> str:
    with contextlib.suppress(FileNotFoundError):
        return lookup_cache().fetcher.listings.provider(address).status(address).stamp
    return ""
