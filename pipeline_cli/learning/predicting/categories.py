"""Finds the run's category for a new value that differs from it only by white space or by a float's precision."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TypeVar

import numpy as np

from pipeline_cli.core.kinds import VALUE
from pipeline_cli.io.tables.columns import Column, Dense, Text, to_bytes, to_label
from pipeline_cli.learning.predicting.booleans import known_words
from pipeline_cli.learning.predicting.codes import NUMERAL
from pipeline_cli.learning.runs.trained import TrainedRun
from pipeline_cli.learning.snapshots.profiles import category_hash

# A field with a larger share of values that occur once is free text, where white space may matter.
_MOST_UNSEEN = 0.5

Value = TypeVar("Value", bytes, float)


class Categories:
    """The values that one field had in a run's training. A value that is like several of them stays as it is."""

    def __init__(self, run: TrainedRun, name: str) -> None:
        field, profile = run.source_fields[name], run.profile.fields.get(name)
        words = known_words(run, name) if field.kind == VALUE and field.is_static else []
        self._words = set(map(to_bytes, words if field.is_text else ()))
        self._by_stripped = _sole_by_key(self._words, bytes.strip)
        # A float32 field needs none, since a cast to it rounds every value alike.
        numbers = {float(word) for word in words if field.dtype == "float64" and NUMERAL.fullmatch(word)}
        self._by_narrowed = _sole_by_key((it for it in numbers if not it.is_integer()), _narrowed)
        # These are all that a run keeps of a field which a `map` may read before it is categorised.
        has_hashes = field.is_text and not words and profile and profile.unseen < _MOST_UNSEEN
        self._hashes = set(profile.categories or ()) if profile and has_hashes else set()

    def matched(self, column: Column) -> Column:
        if isinstance(column, Text) and (self._words or self._hashes):
            words = column.words().tolist()
            if not self._words.issuperset(words) and (known := list(map(self._word, words))) != words:
                return Text.coded(column.codes, known)
        elif isinstance(column, Dense) and self._by_narrowed and column.dtype.kind == "f":
            values = column.whole()
            numbers, indices = np.unique(values, return_inverse=True)
            return Dense(np.array(list(map(self._number, numbers.tolist())))[indices.reshape(values.shape)])
        return column

    def _word(self, word: bytes) -> bytes:
        bare = word.strip()
        if self._words:
            return word if word in self._words else self._by_stripped.get(bare, word)
        known = [it for it in {word, bare, b" " + bare, bare + b" "} if category_hash(to_label(it)) in self._hashes]
        return known[0] if len(known) == 1 else word

    def _number(self, number: float) -> float:
        narrow = _narrowed(number)
        known = self._by_narrowed.get(narrow, number)
        # Unless one of the two has been a float32, they are different numbers that lie close together.
        return known if narrow in (number, known) and not number.is_integer() else number


def _narrowed(number: float) -> float:
    with np.errstate(over="ignore"):
        return float(np.float32(number))


def _sole_by_key(values: Iterable[Value], key: Callable[[Value], Value]) -> dict[Value, Value]:
    """Without the values that share their key."""
    groups: dict[Value, list[Value]] = {}
    for value in values:
        groups.setdefault(key(value), []).append(value)
    return {found: group[0] for found, group in groups.items() if len(group) == 1}
