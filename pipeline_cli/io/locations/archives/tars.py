"""A tar file has no directory, so one is made once and stored. One that is compressed is stored unpacked too."""

from __future__ import annotations

import functools
import posixpath
import tarfile
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from pipeline_cli.core.diagnostics import refusal, shown_path
from pipeline_cli.core.wording import quoted
from pipeline_cli.io.locations.archives.base import Archive, damaged, member_name
from pipeline_cli.io.locations.contents import ArrayContent, Content, Part, Status
from pipeline_cli.io.locations.decompression import MAGIC_BYTES, compression_by_content, decompressed
from pipeline_cli.io.locations.failures import FILE_ERRORS
from pipeline_cli.io.locations.shards import Shard, Unpack, decompressing
from pipeline_cli.io.locations.unpacking import pieces_of, unpacked
from pipeline_cli.io.store.entries import FORMAT_VERSION, Draft
from pipeline_cli.io.store.fingerprints import digest
from pipeline_cli.io.store.store import Store

_MOST_LINKS_FOLLOWED = 8


@dataclass(frozen=True, slots=True)
class Span:
    """Where a member's bytes lie in the uncompressed tar file."""

    start: int
    size: int


def tar_shard(address: str, content: Content, stamp: str, store: Store, packed_size: int, size: int) -> Shard:
    """The first `size` bytes of the uncompressed tar file. Nothing is read yet."""

    def find_unpack() -> Unpack | None:
        head = b"".join(content.read_once([range(min(MAGIC_BYTES, content.size))]))
        compression = compression_by_content(head)
        return decompressing(compression, address, packed_size) if compression else None

    opener = functools.partial(_plain_tar, address, content, stamp, store, packed_size)
    return Shard(content, opener, size, store, find_unpack)


def _plain_tar(address: str, content: Content, stamp: str, store: Store, packed_size: int) -> Content:
    if not (compression := compression_by_content(content.read(0, min(MAGIC_BYTES, content.size)))):
        return content
    opener = functools.partial(decompressed, content.open, compression, address, packed_size)
    try:
        # A member of a zip has another entry under its address, for its packed bytes.
        return ArrayContent(unpacked(address, f"{stamp},tar", store, lambda: pieces_of(opener)))
    except FILE_ERRORS as error:
        raise damaged(address, error) from None


def tar_members(address: str, content: Content) -> Iterator[tuple[str, Span]]:
    """The files in order, and last the links to them. Raises PipeError where it is damaged."""
    files, links = dict[str, Span](), dict[str, str]()
    try:
        with content.open() as stream, tarfile.open(fileobj=stream, mode="r:") as archive:
            while member := archive.next():
                # TarFile would keep every member in memory.
                archive.members.clear()  # type: ignore[attr-defined]
                name = member_name(address, member.name)
                if member.issparse():
                    raise refusal("bad-archive", f"{quoted(name)} is sparse", address, hint="Unpack it yourself.")
                if member.isfile():
                    if member.offset_data + member.size > content.size:
                        raise EOFError(f"it was cut short inside {quoted(name)}")
                    files[name] = Span(member.offset_data, member.size)
                    yield name, files[name]
                elif member.islnk() or member.issym():
                    links[name] = _link_target(address, name, member)
            # tarfile takes a damaged header, or none, for the end.
            stream.seek(archive.offset)
            if stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise EOFError(f"it was cut short, or has no header at byte {archive.offset:,}")
    except (tarfile.TarError, EOFError, ValueError) as error:
        is_vague = isinstance(error, tarfile.TarError)
        raise damaged(address, "it was cut short, or is not a tar file" if is_vague else error) from None
    for name, target in links.items():
        for _ in range(_MOST_LINKS_FOLLOWED):
            target = links.get(target, target)
        if target in files:
            yield name, files[target]
        elif not f"{name}/".startswith(f"{target}/") and target != ".":
            below = [file for file in files if file.startswith(f"{target}/")]
            yield from ((name + file.removeprefix(target), files[file]) for file in below)


def _link_target(address: str, name: str, link: tarfile.TarInfo) -> str:
    target = posixpath.normpath(posixpath.join(posixpath.dirname(name) if link.issym() else "", link.linkname))
    if target.partition("/")[0] == ".." or (link.issym() and target.startswith("/")):
        raise refusal("bad-archive", f"the link {quoted(name)} leads out of the archive", address)
    return member_name(address, target)


class Tar(Archive[Span]):
    """A tar file read as a folder. Its index, and its bytes if they are compressed, are kept in the store."""

    def __init__(self, address: str, content: Content, stamp: str, store: Store, packed_size: int) -> None:
        # Its size is not known until it is unpacked, and only its parts are read.
        shard = tar_shard(address, content, stamp, store, packed_size, 0)
        super().__init__(address, shard)
        self._stamp = stamp

        def index(draft: Draft) -> dict[str, Any]:
            members = list(tar_members(address, shard.for_indexing()))
            names = "\0".join(name for name, _ in members).encode(errors="surrogateescape")
            draft.append("names", np.frombuffer(names, np.uint8))
            draft.append("spans", np.array([(span.start, span.size) for _, span in members], np.int64).reshape(-1, 2))
            return {}

        key = digest(FORMAT_VERSION, "tar", address, stamp)
        arrays = store.remember(key, f"the index of {shown_path(address)}", index).arrays
        names = arrays["names"].tobytes().decode(errors="surrogateescape").split("\0")
        for name, span in zip(names, arrays["spans"].tolist(), strict=False):
            self._add(name, Span(*span))

    def _status(self, member: Span) -> Status:
        return Status(member.size, f"{self._stamp},{member.start}")

    def content(self, name: str) -> Content:
        member = self._member(name)
        return Part(self.whole, member.start, member.size)

    def open(self, name: str) -> IO[bytes]:
        return self.content(name).open()

    def read(self, name: str) -> bytes:
        return self.content(name).read_all()

    def bounds(self, name: str) -> tuple[int, int]:
        member = self._member(name)
        return member.start, member.start + member.size
