"""The framing of TFRecord files and the Example messages in them, read without TensorFlow."""

from __future__ import annotations

import functools
import io
import struct
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO

from pipeline_cli import limits
from pipeline_cli.diagnostics import refusal, size_text

_HEAD = struct.Struct("<QI")


def read_frames(stream: BinaryIO, file: str) -> Iterator[tuple[int, bytes | None]]:
    """Each record with its offset; None for one whose content fails its checksum."""
    offset, row = 0, 1
    while head := stream.read(_HEAD.size):
        if len(head) < _HEAD.size:
            raise refusal("bad-file", f"the file ends inside record {row}: it was cut short", file, row)
        length, checksum = _HEAD.unpack(head)
        if _checksum(head[:8]) != checksum:
            hint = "If the file is compressed, set `compression`." if row == 1 else None
            raise refusal("bad-file", f"there is no TFRecord frame at byte {offset:,}", file, row, hint=hint)
        if length > limits.TFRECORD_BYTES:
            message = f"record {row} claims {size_text(length)}, over the limit of {size_text(limits.TFRECORD_BYTES)}"
            raise refusal("limit-exceeded", message, file, row)
        content, tail = stream.read(length), stream.read(4)
        if len(tail) < 4:
            raise refusal("bad-file", f"the file ends inside record {row}: it was cut short", file, row)
        yield offset + _HEAD.size, content if _checksum(content) == int.from_bytes(tail, "little") else None
        offset, row = offset + _HEAD.size + length + 4, row + 1


def _checksum(data: bytes) -> int:
    import google_crc32c

    crc = int(google_crc32c.value(data))
    return (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF


class Inflated(io.RawIOBase):
    """A zlib stream, which the standard library offers no file object for."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream, self._inflater = stream, zlib.decompressobj()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        piece = b""
        while not piece and not self._inflater.eof:
            packed = self._inflater.unconsumed_tail or self._stream.read(2**16)
            if not (piece := self._inflater.decompress(packed, len(buffer))) and not packed:
                raise EOFError("it ends before its compressed stream does")
        buffer[: len(piece)] = piece
        return len(piece)


def parse_example(content: bytes) -> dict[str, list[Any]]:
    """Raises ValueError if the bytes are not a tf.train.Example."""
    from google.protobuf.message import DecodeError

    try:
        entries = _example_class().FromString(content).features.feature
    except DecodeError:
        entries = None
    if not entries:
        raise ValueError("the record is not a tf.train.Example")
    return {
        entry.key: entry.value.bytes_list.value[:] or entry.value.float_list.value[:] or entry.value.int64_list.value[:]
        for entry in entries
    }


@functools.cache
def _example_class() -> Any:
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    member = descriptor_pb2.FieldDescriptorProto
    # Each member is a name, a type and whether it repeats, in the order of its field number.
    messages: dict[str, list[tuple[str, int | str, bool]]] = {
        "Bytes": [("value", member.TYPE_BYTES, True)],
        "Floats": [("value", member.TYPE_FLOAT, True)],
        "Ints": [("value", member.TYPE_INT64, True)],
        "Feature": [("bytes_list", "Bytes", False), ("float_list", "Floats", False), ("int64_list", "Ints", False)],
        "Entry": [("key", member.TYPE_STRING, False), ("value", "Feature", False)],
        "Features": [("feature", "Entry", True)],
        "Example": [("features", "Features", False)],
    }
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto3")
    for name, members in messages.items():
        message = file.message_type.add(name=name)
        for number, (key, kind, repeats) in enumerate(members, 1):
            typed = {"type": member.TYPE_MESSAGE, "type_name": kind} if isinstance(kind, str) else {"type": kind}
            label = member.LABEL_REPEATED if repeats else member.LABEL_OPTIONAL
            message.field.add(name=key, number=number, label=label, **typed)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Example"))
