"""The frames of a TFRecord file, each of which holds one record between its length and its checksum."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import IO

import google_crc32c

from pipeline_cli.core import limits
from pipeline_cli.core.diagnostics import PipeError, refusal
from pipeline_cli.core.wording import size_text

_HEAD = struct.Struct("<QI")


def read_frames(stream: IO[bytes], file: str) -> Iterator[tuple[int, bytes | None]]:
    """Each record with its offset; None for one whose content fails its checksum."""
    offset, row = 0, 1
    while head := stream.read(_HEAD.size):
        if len(head) < _HEAD.size:
            raise _cut_short(file, row)
        length, checksum = _HEAD.unpack(head)
        if _checksum(head[:8]) != checksum:
            hint = "If the file is compressed, set `compression`." if row == 1 else None
            raise refusal("bad-file", f"there is no TFRecord frame at byte {offset:,}", file, row, hint=hint)
        if length > limits.TFRECORD_BYTES:
            message = f"record {row} claims {size_text(length)}, over the limit of {size_text(limits.TFRECORD_BYTES)}"
            raise refusal("limit-exceeded", message, file, row)
        content, tail = stream.read(length), stream.read(4)
        if len(tail) < 4:
            raise _cut_short(file, row)
        yield offset + _HEAD.size, content if _checksum(content) == int.from_bytes(tail, "little") else None
        offset, row = offset + _HEAD.size + length + 4, row + 1


def framed(content: bytes) -> tuple[bytes, bytes, bytes]:
    """The three parts of a record's frame."""
    head = _HEAD.pack(len(content), _checksum(len(content).to_bytes(8, "little")))
    return head, content, _checksum(content).to_bytes(4, "little")


def _cut_short(file: str, row: int) -> PipeError:
    return refusal("bad-file", f"the file ends inside record {row}: it was cut short", file, row)


def _checksum(data: bytes) -> int:
    """The masked CRC-32C that the format defines."""
    crc = google_crc32c.value(data)
    return int(((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)
