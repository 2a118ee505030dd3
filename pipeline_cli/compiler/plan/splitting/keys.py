"""The hash of a record's key. Users' splits rest on it, so it must stay as it is."""

from __future__ import annotations

import os
import re

import numpy as np
import xxhash

from pipeline_cli.core.accents import composed
from pipeline_cli.core.fields import Field
from pipeline_cli.core.kinds import PATH
from pipeline_cli.io.tables.columns import Column, Dense, to_bytes
from pipeline_cli.sources.finding.roots import Roots
from pipeline_cli.steps.randomness import hashed

_WHOLE_NUMBER = re.compile(r"([-+]?[0-9]{1,19})(\.0*)?")
_WORDS_AT_ONCE = 2**16


def key_places(column: Column, field: Field, rows: np.ndarray, roots: Roots, salted: int) -> np.ndarray:
    """For each row, a number in [0, 1). One new id such as A12 turns a column into text, so 7 and "7" get the same."""
    if isinstance(column, Dense):
        numbers = _of_numbers(column.take(rows))
    else:
        used, codes = np.unique(column.codes[rows], return_inverse=True)
        parts = np.array_split(used, len(used) // _WORDS_AT_ONCE + 1)
        texts = (os.fsdecode(word) for part in parts for word in column.words(part))
        names = map(roots.below if field.kind == PATH else composed, texts)
        numbers = np.fromiter(map(_of_text, names), np.uint64, len(used))[codes]
    return (hashed(numbers, salted) >> np.uint64(11)) * 2.0**-53


def _of_numbers(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind != "f":
        return values.astype(np.uint64)
    is_whole = (values == np.floor(values)) & (np.abs(values) < 2**63)
    numbers = np.where(is_whole, values, 0).astype(np.int64).view(np.uint64)
    numbers[~is_whole] = np.fromiter((_of_text(str(value)) for value in values[~is_whole]), np.uint64)
    return numbers


def _of_text(text: str) -> int:
    number = _WHOLE_NUMBER.fullmatch(text)
    return int(number[1]) % 2**64 if number else xxhash.xxh3_64_intdigest(to_bytes(text))
