"""Shards as tar files in WebDataset's layout, in which the members that share a number are one record."""

from __future__ import annotations

import io
import json
import math
import re
import tarfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import IO, Any

import numpy as np

from pipeline_cli.core.fields import Field
from pipeline_cli.core.kinds import BYTES
from pipeline_cli.io.locations.access import open_file
from pipeline_cli.io.tables.columns import to_bytes
from pipeline_cli.sources.shards.layout import Columns, Piece, ShardFormat, cannot_hold, gathered, is_content

# A tar header has 100 bytes for a name, of which a record's number and a file's ending need some.
_LONGEST_LABEL = 64
# Where a header holds the size and its own checksum.
_SIZE = slice(124, 136)
_CHECKSUM = slice(148, 156)
# The header of an empty file with no name, no owner and no time.
_BLANK = tarfile.TarInfo().tobuf(tarfile.USTAR_FORMAT)


class WebDatasetShards(ShardFormat):
    """A record is `N.json` with its single values and texts, then a member for each file and each array of numbers.

    A record's only file is `N.jpg`, as is usual. Of several, each is named after its field, as in `N.mask.png`.
    """

    # The size in a header has eleven octal digits.
    largest_record = 8**11 - 1

    def __init__(self, fields: Mapping[str, Field]) -> None:
        super().__init__(fields)
        # By field, its part of the member's name. WebDataset lowers the case, and a dot would hide the ending.
        self._labels: dict[str, str] = {}
        for name, field in fields.items():
            if field.kind == BYTES and field.shape:
                raise cannot_hold(name, "a tar file has no place for a list of bytes", "Write Parquet or TFRecord.")
            if is_content(field) or (field.shape and not field.is_text):
                label = re.sub(r"[^a-z0-9_-]", "_", name.lower())[:_LONGEST_LABEL] or "_"
                if label in ("json", *self._labels.values()):
                    raise cannot_hold(name, f"two members of a record would be named '{label}'")
                self._labels[name] = label
        self._in_json = {name: field for name, field in self.fields.items() if name not in self._labels}
        self._has_one_file = sum(map(is_content, fields.values())) == 1

    def overhead(self) -> int:
        # Each member has a header, and half a block of padding on average.
        members = (1 + len(self._labels)) * tarfile.BLOCKSIZE * 3 // 2
        return members + sum(len(name) + 16 for name in self._in_json)

    def write(self, file: IO[bytes], pieces: Iterable[Piece]) -> None:
        for piece in pieces:
            plain = {name: _for_json(piece.columns[name], field) for name, field in self._in_json.items()}
            parts: list[bytes] = []
            for row, number in enumerate(piece.numbers.tolist()):
                text = json.dumps({name: values[row] for name, values in plain.items()})
                parts += _member(f"{number:09}.json", text.encode())
                for name in self._labels:
                    ending, content = self._entry(piece, name, row)
                    parts += _member(f"{number:09}.{ending}", content)
            file.writelines(parts)
        file.write(bytes(2 * tarfile.BLOCKSIZE))

    def _entry(self, piece: Piece, name: str, row: int) -> tuple[str, bytes]:
        """The member's name after the record's number, and its content."""
        value, label = piece.columns[name][row], self._labels[name]
        if not is_content(self.fields[name]):
            np.save(buffer := io.BytesIO(), np.ascontiguousarray(value, self.fields[name].array_type))
            return f"{label}.npy", buffer.getvalue()
        ending = piece.endings[name][row] if name in piece.endings else ""
        if not ending:
            return label, value
        return ending if self._has_one_file and ending != "json" else f"{label}.{ending}", value

    def read(self, address: str) -> Iterator[Columns]:
        return gathered(self._records(address))

    def _records(self, address: str) -> Iterator[tuple[dict[str, Any], int]]:
        """Members are known by their order, so their names are not needed."""
        with open_file(address) as stream:
            while size := _next_length(stream):
                plain = json.loads(stream.read(size))
                record = {name: _from_json(plain[name], field) for name, field in self._in_json.items()}
                for name in self._labels:
                    length = _next_length(stream)
                    if is_content(self.fields[name]):
                        record[name] = stream.tell(), stream.seek(length, io.SEEK_CUR)
                    else:
                        record[name] = np.load(io.BytesIO(stream.read(length)))
                        size += length
                yield record, size


def _member(name: str, content: bytes) -> tuple[bytes, bytes, bytes]:
    """Its header, its content and its padding. tarfile takes longer to make a header than a photo takes to copy."""
    header = bytearray(_BLANK)
    header[: len(name)] = name.encode()
    header[_SIZE] = b"%011o\0" % len(content)
    header[_CHECKSUM] = _checksum(header)
    return bytes(header), content, bytes(-len(content) % tarfile.BLOCKSIZE)


def _checksum(header: bytes | bytearray) -> bytes:
    """The sum of its bytes, with spaces in place of the checksum. The low half of Adler-32 is one more than a sum."""
    total = (zlib.adler32(header) & 0xFFFF) - 1 - sum(header[_CHECKSUM]) + 8 * ord(" ")
    return b"%06o\0 " % total


def _next_length(stream: IO[bytes]) -> int:
    """Moves to the content of the next member. At the end of the archive, the length is 0."""
    place = stream.seek(-stream.tell() % tarfile.BLOCKSIZE, io.SEEK_CUR)
    header = stream.read(tarfile.BLOCKSIZE)
    if header == bytes(tarfile.BLOCKSIZE):
        return 0
    if header[_CHECKSUM] != _checksum(header):
        raise ValueError(f"there is no tar header at byte {place:,}")
    return int(header[_SIZE].rstrip(b"\0"), 8)


def _for_json(values: Any, field: Field) -> list[Any]:
    if field.is_text:
        return [_decoded(value.tolist() if field.shape else value) for value in values]
    numbers: list[Any] = np.asarray(values, field.array_type).tolist()
    if not field.is_float:
        return numbers
    # JSON has neither NaN nor infinity.
    return [it if math.isfinite(it) else None if math.isnan(it) else str(it) for it in numbers]


def _decoded(value: Any) -> Any:
    return list(map(_decoded, value)) if isinstance(value, list) else to_bytes(value).decode(errors="surrogateescape")


def _from_json(value: Any, field: Field) -> Any:
    if not field.is_text:
        return value
    return [to_bytes(word) for word in np.array(value, object).flat] if field.shape else to_bytes(value)


FORMAT = WebDatasetShards
