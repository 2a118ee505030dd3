"""Finds the records that repeat others, from hashes and sketches of their values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pipeline_cli.core.fields import Field
from pipeline_cli.io.tables.columns import Column, Dense, to_bytes
from pipeline_cli.io.tables.hashing import hash_bytes, hash_values, mix_bits
from pipeline_cli.io.tables.tensors import serialize
from pipeline_cli.steps.blocks import values_at
from pipeline_cli.steps.duplicates.likeness import Likeness

# This bounds the memory for the sketches that are being compared.
_PAIRS_AT_ONCE = 2**13


class Signatures(NamedTuple):
    """What is kept of one split's records to compare them, in the order of their positions."""

    positions: np.ndarray
    # A hash of all the compared fields.
    hashes: np.ndarray
    # With `near`: a hash of the fields that must still be equal, and a sketch of the others.
    groups: np.ndarray | None = None
    sketches: np.ndarray | None = None


def column_hashes(column: Column, field: Field, rows: np.ndarray) -> np.ndarray:
    """The same as `value_hashes` gives for the values in these rows."""
    if field.is_text and field.shape == () and len(rows) * 16 > len(column):
        # Each word of the column's dictionary is hashed once.
        return hash_values(column, rows, field.nbytes)
    return value_hashes(values_at(column, field, rows))


def value_hashes(values: Any) -> np.ndarray:
    """64 bits for each value of a field in a block: a single number's own, or else the start of a SHA-256."""
    if isinstance(values, np.ndarray) and values.ndim == 1 and values.dtype != object:
        if values.dtype.kind == "f":
            return _canonical(values.astype(np.float64)).view(np.uint64)
        return values.astype(np.uint64)
    return hash_bytes(map(_as_bytes, values))


def _as_bytes(value: Any) -> bytes:
    return to_bytes(value) if isinstance(value, bytes | str) else serialize(_canonical(np.asarray(value)))


def _canonical(values: np.ndarray) -> np.ndarray:
    """Zero has two forms, and NaN has many."""
    return np.where(np.isnan(values), np.nan, values + 0) if values.dtype.kind == "f" else values


def combined(hashes: Sequence[np.ndarray], count: int) -> np.ndarray:
    """One hash for each of `count` records, from those of its fields."""
    result = np.zeros(count, np.uint64)
    for of_field in hashes:
        result = mix_bits(mix_bits(result) ^ of_field)
    return result


def repeated_positions(
    own: Signatures, held_out: Sequence[Signatures], likeness: Likeness | None = None, near: float | None = None
) -> np.ndarray:
    """Those of the own records that repeat an earlier one, or any of the held-out ones."""
    splits = [*held_out, own]
    hashes = np.concatenate([split.hashes for split in splits])
    is_repeat = np.ones(len(hashes), bool)
    is_repeat[np.unique(hashes, return_index=True)[1]] = False
    first = len(hashes) - len(own.hashes)
    if likeness and near and len(own.hashes):
        groups = np.concatenate([split.groups for split in splits if split.groups is not None])
        parts = [split.sketches for split in splits if split.sketches is not None and len(split.sketches)]
        has_sketch = np.concatenate([part.any(1) for part in parts])
        # A large family of copies may need a second round, in which the few that are left of it meet.
        while _mark_alike(is_repeat, has_sketch, first, Dense(*parts), groups, likeness, near):
            pass
    return np.asarray(own.positions[is_repeat[first:]])


def _mark_alike(
    is_repeat: np.ndarray,
    has_sketch: np.ndarray,
    first: int,
    sketches: Dense,
    groups: np.ndarray,
    likeness: Likeness,
    near: float,
) -> bool:
    """Marks the later of each pair that is alike, from row `first` on. Returns whether it marked any."""
    rows, has_marked = np.flatnonzero(has_sketch & ~is_repeat), False
    if len(rows) < 2:
        return False
    for pairs in likeness.candidates(sketches, rows, groups[rows], near):
        for start in range(0, len(pairs), _PAIRS_AT_ONCE):
            earlier, later = np.sort(rows[pairs[start : start + _PAIRS_AT_ONCE]], 1).T
            is_open = (earlier != later) & (later >= first) & ~is_repeat[later] & (groups[earlier] == groups[later])
            earlier, later = earlier[is_open], later[is_open]
            found = later[likeness.are_alike(sketches.take(earlier), sketches.take(later), near)]
            is_repeat[found] = True
            has_marked = has_marked or bool(len(found))
    return has_marked
