"""Lists of objects that hold only text, such as a chat's messages, as the lists of JSON texts that a column keeps."""

from __future__ import annotations

import json
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline_cli.io.tables.arrow import matches, string_buffers, strings_to_arrow

_PLAIN_KEY = re.compile("[A-Za-z_]+")
# What may be a character of a plain key, as an escape. No usual program writes one so.
_ESCAPED_LETTER = r"\\u00(?:[4-6]|7[0-9aA])"
_TEXT_AND_COMMA = r'\s*:\s*"(?:[^"\\]|\\.)*"\s*,\s*'


def is_object_list(kind: pa.DataType) -> bool:
    """Whether it is a list of objects with plain keys, whose values are all text."""
    if not (pa.types.is_list(kind) and pa.types.is_struct(kind.value_type) and kind.value_type.num_fields):
        return False
    return all(field.type == pa.string() and _PLAIN_KEY.fullmatch(field.name) for field in kind.value_type)


def as_json_texts(lists: pa.ListArray, data: bytes) -> pa.ListArray | None:
    """Each object as Python's `json` writes it. `data` is what they were parsed from.

    Arrow forgets the order of an object's keys, and takes an absent key for a null. So this is None unless every
    object has all its keys, in the schema's order.
    """
    keys, columns = lists.values.type.names, lists.values.flatten()
    if any(array.null_count for array in (lists, *columns)) or _may_have_other_order(keys, data):
        return None
    pieces: list[pa.Array | pa.Scalar] = []
    for key, column in zip(keys, columns, strict=True):
        pieces += [_scalar(f'", "{key}": "' if pieces else f'{{"{key}": "'), _escaped(column)]
    return pa.ListArray.from_arrays(lists.offsets, pc.binary_join_element_wise(*pieces, _scalar('"}'), _scalar("")))


def _may_have_other_order(keys: list[str], data: bytes) -> bool:
    """In any other order, some key is followed at once by one that should come before it."""
    swaps = [f'"{key}"{_TEXT_AND_COMMA}"(?:{"|".join(keys[:place])})"' for place, key in enumerate(keys) if place]
    whole = pa.Array.from_buffers(
        pa.large_binary(), 1, [None, pa.py_buffer(np.array([0, len(data)])), pa.py_buffer(data)]
    )
    return bool(matches(whole, "|".join([_ESCAPED_LETTER, *swaps]))[0])


def _escaped(texts: pa.Array) -> pa.Array:
    codes = string_buffers(texts)[1]
    controls = np.flatnonzero(np.bincount(codes[codes < ord(" ")]))
    for character in ("\\", '"', *map(chr, controls)):
        texts = pc.replace_substring(texts, character, json.dumps(character)[1:-1])
    return texts


def _scalar(text: str) -> pa.Scalar:
    """`pa.scalar` would import pandas."""
    return strings_to_arrow([text])[0]
