"""Arrow arrays to and from NumPy by their buffers. Arrow's own converters import pandas, which takes 0.5 s."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from pipeline_cli.io.tables.columns import Bytes, Text


def to_numpy(array: pa.Array) -> np.ndarray:
    """The values of an array of numbers or booleans that has no nulls."""
    if array.type == pa.bool_():
        return np.from_dlpack(array.cast(pa.uint8())).astype(bool)
    return np.from_dlpack(array)


def filled(array: pa.Array) -> np.ndarray:
    """As `to_numpy`, with zero for each null."""
    if not array.null_count:
        return to_numpy(array)
    is_valid = array.is_valid()
    present = to_numpy(array.filter(is_valid))
    values = np.zeros(len(array), present.dtype)
    values[to_numpy(is_valid)] = present
    return values


def numbers_to_arrow(values: np.ndarray) -> pa.Array:
    """On the same memory, which must be contiguous."""
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, pa.py_buffer(values)])


def mask_to_arrow(mask: np.ndarray) -> pa.Array:
    return pa.Array.from_buffers(pa.bool_(), len(mask), [None, pa.py_buffer(np.packbits(mask, bitorder="little"))])


def strings_to_arrow(words: Sequence[str]) -> pa.Array:
    encoded = [word.encode() for word in words]
    bounds = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    return pa.Array.from_buffers(pa.string(), len(words), [None, pa.py_buffer(bounds), pa.py_buffer(b"".join(encoded))])


def among(strings: pa.Array, words: Sequence[str]) -> np.ndarray:
    import pyarrow.compute as pc

    return to_numpy(pc.is_in(strings, strings_to_arrow(words).cast(strings.type)))


def matches(strings: pa.Array, pattern: str) -> np.ndarray:
    import pyarrow.compute as pc

    return to_numpy(pc.match_substring_regex(strings, pattern))


def string_buffers(strings: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The n + 1 bounds of n strings, and the bytes that they index."""
    _, bounds, data = strings.buffers()
    width = np.int64 if strings.type in (pa.large_string(), pa.large_binary()) else np.int32
    offsets = np.frombuffer(bounds, width)[strings.offset : strings.offset + len(strings) + 1]
    return offsets, np.frombuffer(data or b"", np.uint8)[: offsets[-1]]


def from_text(text: Text) -> pa.Array:
    """The column's words, not its values. Those that lie end to end are not copied."""
    if not (len(text.starts) and text.data.is_in_memory and (text.starts[1:] == text.ends[:-1]).all()):
        return strings_to_arrow([word.decode(errors="replace") for word in text.words()])
    buffers = [
        None,
        pa.py_buffer(np.append(text.starts, text.ends[-1]).astype(np.int64)),
        pa.py_buffer(text.data.whole()),
    ]
    return pa.Array.from_buffers(pa.large_string(), len(text.starts), buffers)


def to_text(codes: np.ndarray, words: pa.Array) -> Text:
    bounds, data = string_buffers(words)
    return Text(codes, bounds[:-1], bounds[1:], Bytes(data))
