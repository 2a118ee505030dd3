"""Values of varying shape, in the wire format that `tf.io.parse_tensor` reads."""

from __future__ import annotations

import numpy as np

from pipeline_cli.tables.columns import to_bytes

# The numbers of the DataType enum, and below of the fields, in TensorFlow's tensor.proto.
_DTYPES = {
    "float32": 1, "float64": 2, "int32": 3, "uint8": 4, "int16": 5, "int8": 6, "object": 7, "int64": 9,
    "bool": 10, "uint16": 17, "float16": 19, "uint32": 22, "uint64": 23,
}  # fmt: skip
_SHAPE, _DIMENSION, _CONTENT, _STRING = 2, 2, 4, 8


def serialize(array: np.ndarray) -> bytes:
    shape = b"".join(_nested(_DIMENSION, b"\x08" + _varint(size)) for size in array.shape)
    head = b"\x08" + _varint(_DTYPES[array.dtype.name]) + _nested(_SHAPE, shape)
    if array.dtype == object:
        return head + b"".join(_nested(_STRING, to_bytes(word)) for word in array.flat)
    return head + _nested(_CONTENT, array.tobytes())


def _nested(number: int, payload: bytes) -> bytes:
    return _varint(number << 3 | 2) + _varint(len(payload)) + payload


def _varint(value: int) -> bytes:
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])
