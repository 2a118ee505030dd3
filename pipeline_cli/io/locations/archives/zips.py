"""A zip file's members, read by range. ZipFile only lists them, since it would read them all under one lock."""

from __future__ import annotations

import bz2
import contextlib
import copy
import io
import lzma
import struct
import zipfile
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

from pipeline_cli.core.diagnostics import refusal
from pipeline_cli.core.wording import quoted
from pipeline_cli.io.locations.archives.base import Archive, damaged
from pipeline_cli.io.locations.contents import Content, Deferred, Part, Status
from pipeline_cli.io.locations.decompression import check_expansion
from pipeline_cli.io.locations.failures import FILE_ERRORS

# Bits of a member's flags.
_ENCRYPTED = 0x1
_UTF8 = 0x800
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
# What stands before each member: a mark, and last the lengths of the two fields that follow.
_HEADER = struct.Struct("<4s22xHH")
# What stands before LZMA data: a version and a length, three settings in one byte, and the size of its dictionary.
_LZMA_HEADER = struct.Struct("<4xBI")
_LONGEST_HEADER = 2**18


class _Member(NamedTuple):
    info: zipfile.ZipInfo
    # Its header and its packed bytes lie before this place.
    end: int


class Zip(Archive[_Member]):
    """A zip file read as a folder, by the directory at its end."""

    def __init__(self, address: str, content: Content, packed_size: int | None = None) -> None:
        """`packed_size` is what its expansion is judged by, if that is not its own size."""
        super().__init__(address, content)
        try:
            with content.open() as stream, zipfile.ZipFile(stream) as archive:
                members = sorted(archive.infolist(), key=lambda member: member.header_offset)
        except (zipfile.BadZipFile, NotImplementedError, ValueError, struct.error):
            raise damaged(address, "it was cut short, or is not a zip file") from None
        size = sum(member.file_size for member in members)
        check_expansion(address, "the archive", size, packed_size or content.size)
        ends = [*(member.header_offset for member in members[1:]), content.size]
        for member, end in zip(members, ends, strict=False):
            if not 0 <= member.header_offset <= end - _HEADER.size - member.compress_size <= content.size:
                raise damaged(address, f"{quoted(member.filename)} does not lie where it should")
            if not member.filename.endswith(("/", "\\")):
                self._check(member)
                furthest_end = member.header_offset + _LONGEST_HEADER + member.compress_size
                self._add(_name(member), _Member(member, min(end, furthest_end)))

    def _check(self, member: zipfile.ZipInfo) -> None:
        check_expansion(self.address, quoted(member.filename), member.file_size, member.compress_size)
        if member.flag_bits & _ENCRYPTED or member.compress_type not in _METHODS:
            why = "is encrypted" if member.flag_bits & _ENCRYPTED else "is packed by a method that Python lacks"
            raise refusal("bad-archive", f"{quoted(member.filename)} {why}", self.address, hint="Unpack it yourself.")

    def _status(self, member: _Member) -> Status:
        return Status(member.info.file_size, f"{member.info.file_size},{member.info.CRC}")

    def content(self, name: str) -> Content | None:
        member = self._member(name).info
        if member.compress_type != zipfile.ZIP_STORED:
            return None

        def checked() -> Content:
            # Its checksum is of all of it, so a range can be trusted only after that.
            with self.open(name) as stream:
                while stream.read(2**22):
                    pass
            return self._packed(member)

        return Deferred(checked, member.file_size, is_remote=self.whole.is_remote)

    def open(self, name: str) -> IO[bytes]:
        member = self._member(name).info
        return io.BufferedReader(_MemberStream(self._packed(member).open(), member))

    def read(self, name: str) -> bytes:
        member, end = self._member(name)
        stream = io.BytesIO(self.whole.read(member.header_offset, end))
        stream.seek(_header_length(stream.read(_HEADER.size)))
        with _damage_as_os_error():
            return _unpacking(stream, member).read(member.file_size + 1)

    def bounds(self, name: str) -> tuple[int, int]:
        member, end = self._member(name)
        return member.header_offset, end

    def _packed(self, member: zipfile.ZipInfo) -> Part:
        start = member.header_offset
        start += _header_length(self.whole.read(start, start + _HEADER.size))
        return Part(self.whole, start, max(0, min(member.compress_size, self.whole.size - start)))


class _MemberStream(io.RawIOBase):
    def __init__(self, packed: IO[bytes], member: zipfile.ZipInfo) -> None:
        with _damage_as_os_error():
            self._member, self._place = _unpacking(packed, member), 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with _damage_as_os_error():
            count = self._member.readinto(buffer)
        self._place += count
        return count

    def tell(self) -> int:
        return self._place


def _unpacking(packed: IO[bytes], member: zipfile.ZipInfo) -> zipfile.ZipExtFile:
    """A stream of the member, which ends at the size that it claims, and is then held to its checksum."""
    if member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        return zipfile.ZipExtFile(packed, "r", member)
    # With the other methods, zipfile unpacks whatever it has read at once, however far that expands.
    stream: Any = bz2.open(packed) if member.compress_type == zipfile.ZIP_BZIP2 else _open_lzma(packed)  # noqa: SIM115
    stored = copy.copy(member)
    stored.compress_type, stored.compress_size = zipfile.ZIP_STORED, member.file_size
    return zipfile.ZipExtFile(stream, "r", stored)


def _open_lzma(packed: IO[bytes]) -> lzma.LZMAFile:
    bits, dictionary_size = _LZMA_HEADER.unpack(packed.read(_LZMA_HEADER.size))
    settings = {"lc": bits % 9, "lp": bits // 9 % 5, "pb": bits // 45, "dict_size": dictionary_size}
    return lzma.LZMAFile(packed, format=lzma.FORMAT_RAW, filters=[{"id": lzma.FILTER_LZMA1, **settings}])


@contextlib.contextmanager
def _damage_as_os_error() -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, struct.error, *FILE_ERRORS):
        raise OSError("it is damaged inside its archive") from None


def _header_length(header: bytes) -> int:
    mark, name, extra = _HEADER.unpack(header)
    if mark != b"PK\x03\x04":
        raise OSError("it is damaged inside its archive")
    return int(_HEADER.size + name + extra)


def _name(member: zipfile.ZipInfo) -> str:
    """macOS writes UTF-8 names without saying so."""
    with contextlib.suppress(UnicodeError):
        return member.filename if member.flag_bits & _UTF8 else member.filename.encode("cp437").decode()
    return member.filename
