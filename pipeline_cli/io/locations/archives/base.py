"""What zip and tar files share: a tree of members, and the checks on their names and sizes."""

from __future__ import annotations

import posixpath
from abc import ABC, abstractmethod
from typing import IO, Generic, TypeVar

from pipeline_cli.core.accents import composed
from pipeline_cli.core.diagnostics import PipeError, refusal
from pipeline_cli.core.wording import quoted
from pipeline_cli.io.locations.contents import FOLDER, Content, Status

Member = TypeVar("Member")
# How much of a member `expect` begins to fetch.
_MEMBER_BYTES_AHEAD = 2**24


class Archive(ABC, Generic[Member]):
    """A zip or tar file read as a folder. A member's name is its path from the top, which is the empty name."""

    def __init__(self, address: str, whole: Content) -> None:
        self.address, self.whole = address, whole
        self._members: dict[str, Member] = {}
        self._children: dict[str, dict[str, bool]] = {"": {}}

    @abstractmethod
    def _status(self, member: Member) -> Status: ...

    @abstractmethod
    def content(self, name: str) -> Content | None:
        """None if the member is compressed, and so can only be read from its start."""

    @abstractmethod
    def open(self, name: str) -> IO[bytes]: ...

    @abstractmethod
    def read(self, name: str) -> bytes: ...

    @abstractmethod
    def bounds(self, name: str) -> tuple[int, int]:
        """Where in `whole` the bytes start and end that a member is read from."""

    def expect(self, name: str) -> None:
        start, end = self.bounds(name)
        self.whole.expect(start, min(end, start + _MEMBER_BYTES_AHEAD))

    def status(self, name: str) -> Status | None:
        if (name := composed(name)) in self._children:
            return FOLDER
        return self._status(self._members[name]) if name in self._members else None

    def children(self, name: str) -> dict[str, bool]:
        return self._children.get(composed(name), {})

    def file_names(self) -> list[str]:
        """The paths of all its files, in the order in which they lie."""
        return list(self._members)

    def _member(self, name: str) -> Member:
        return self._members[composed(name)]

    def _add(self, name: str, member: Member) -> None:
        """Of two members with one name, the later counts, as when they are unpacked."""
        name, is_folder = member_name(self.address, name), False
        self._members[composed(name)] = member
        while name:
            name, _, last = name.rpartition("/")
            is_known = composed(name) in self._children
            self._children.setdefault(composed(name), {})[last] = is_folder
            if is_known:
                break
            is_folder = True


def member_name(address: str, name: str) -> str:
    plain = posixpath.normpath(name.replace("\\", "/").lstrip("/"))
    if plain.partition("/")[0] == "..":
        raise refusal("bad-archive", f"the member {quoted(name)} lies outside the archive", address)
    return plain


def damaged(address: str, cause: object) -> PipeError:
    return refusal("bad-archive", f"the archive is damaged: {cause}", address, hint="Copy or download it again.")
