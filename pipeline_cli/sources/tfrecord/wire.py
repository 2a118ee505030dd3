"""Parses many Examples at once. NumPy walks protobuf's wire format through all of them, a field at a time.

It takes only what the usual writers write. Anything else raises Irregular, and is for protobuf's own parser.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

# A Feature holds one of these lists, told apart by its field number.
_TYPES = {1: bytes, 2: float, 3: int}
_LONGEST_VARINT = 10
# A step costs about as much as parsing this many fields one by one.
_FEWEST_PER_STEP = 16
# So many steps are taken in any case, before that cost is weighed.
_FREE_STEPS = 256


class Irregular(Exception):
    """The records must be parsed one by one."""


@dataclass(frozen=True)
class _Fields:
    """Where each field's content lies, its number, and which of the messages that were opened holds it."""

    owners: np.ndarray
    numbers: np.ndarray
    starts: np.ndarray
    ends: np.ndarray

    def where(self, chosen: np.ndarray) -> _Fields:
        return _Fields(self.owners[chosen], self.numbers[chosen], self.starts[chosen], self.ends[chosen])


@dataclass(frozen=True)
class FeatureValues:
    """One feature of every record."""

    # None if no record has a value.
    type: type | None
    is_present: np.ndarray
    counts: np.ndarray
    # Those of all records, end to end.
    numbers: np.ndarray = field(default_factory=lambda: np.zeros(0))
    # For bytes, each string's start and end in `Examples.joined`.
    spans: np.ndarray = field(default_factory=lambda: np.zeros((0, 2), np.int64))


class Examples:
    """Serialised Examples laid end to end, with where each of their features lies."""

    def __init__(self, contents: Sequence[bytes]) -> None:
        self.joined = b"".join([*contents, bytes(_LONGEST_VARINT)])
        self.bounds = np.cumsum([0, *map(len, contents)])
        self._data, self._length = np.frombuffer(self.joined, np.uint8), len(contents)
        features = self._only_field(self.bounds[:-1], self.bounds[1:], 1)
        entries = self._fields(features.starts, features.ends)
        _require(entries.numbers == 1, features.ends > features.starts)
        self._keys = self._first_field(entries.starts, entries.ends)
        _require(self._keys.numbers == 1)
        self._values, self._records = self._only_field(self._keys.ends, entries.ends, 2), entries.owners
        self._key_lengths = self._keys.ends - self._keys.starts
        self._key_ends = self._data[self._keys.ends - 1]

    def lists(self, name: str) -> FeatureValues:
        entries = self._entries_named(name.encode())
        records, features = self._records[entries], self._values.where(entries)
        is_present = np.zeros(self._length, bool)
        is_present[records] = True
        _require(np.count_nonzero(is_present) == len(records))
        # The values must come out in the order of the records.
        order = np.argsort(records, kind="stable")
        order = order[features.ends[order] > features.starts[order]]
        lists = self._only_field(features.starts[order], features.ends[order])
        is_filled = lists.ends > lists.starts
        lists, records = lists.where(is_filled), records[order][is_filled]
        counts = np.zeros(self._length, np.int64)
        if not len(records):
            return FeatureValues(None, is_present, counts)
        _require(lists.numbers == lists.numbers[0], lists.numbers[0] in _TYPES)
        kind = _TYPES[lists.numbers[0]]
        if kind is bytes:
            counts[records], spans = self._strings(lists)
            return FeatureValues(kind, is_present, counts, spans=spans)
        counts[records], numbers = self._floats(lists) if kind is float else self._integers(lists)
        return FeatureValues(kind, is_present, counts, numbers=numbers)

    def _entries_named(self, name: bytes) -> np.ndarray:
        _require(bool(name))
        entries = np.flatnonzero((self._key_lengths == len(name)) & (self._key_ends == name[-1]))
        for place, byte in enumerate(name[:-1]):
            entries = entries[self._data[self._keys.starts[entries] + place] == byte]
        return entries

    def _strings(self, lists: _Fields) -> tuple[np.ndarray, np.ndarray]:
        strings = self._fields(lists.starts, lists.ends)
        _require(strings.numbers == 1)
        return np.bincount(strings.owners), np.stack([strings.starts, strings.ends], 1)[np.argsort(strings.starts)]

    def _floats(self, lists: _Fields) -> tuple[np.ndarray, np.ndarray]:
        packed = self._only_field(lists.starts, lists.ends, 1)
        _require((packed.ends - packed.starts) % 4 == 0)
        return (packed.ends - packed.starts) // 4, self._gathered(packed).view("<f4")

    def _integers(self, lists: _Fields) -> tuple[np.ndarray, np.ndarray]:
        packed = self._only_field(lists.starts, lists.ends, 1)
        _require(packed.ends > packed.starts, self._data[packed.ends - 1] < 0x80)
        data = self._gathered(packed)
        ends = np.flatnonzero(data < 0x80) + 1
        counts = np.diff(np.searchsorted(ends, np.cumsum(packed.ends - packed.starts), side="right"), prepend=0)
        return counts, _varints(data, np.r_[0, ends[:-1]])[0]

    def _gathered(self, fields: _Fields) -> np.ndarray:
        """Their contents, end to end."""
        sizes = fields.ends - fields.starts
        if sizes.mean() > 64:
            spans = map(slice, fields.starts.tolist(), fields.ends.tolist())
            return np.frombuffer(b"".join(map(self.joined.__getitem__, spans)), np.uint8)
        return self._data[np.repeat(fields.ends - np.cumsum(sizes), sizes) + np.arange(sizes.sum())]

    def _first_field(self, starts: np.ndarray, ends: np.ndarray) -> _Fields:
        """Of each message. In an Example, every field is length-delimited (wire type 2), with a tag of one byte."""
        tags = self._data[starts]
        sizes, firsts = _varints(self._data, starts + 1)
        _require(tags & 0x87 == 2, sizes >= 0, sizes <= ends - firsts)
        return _Fields(np.arange(len(starts)), tags >> 3, firsts, firsts + sizes)

    def _only_field(self, starts: np.ndarray, ends: np.ndarray, number: int | None = None) -> _Fields:
        found = self._first_field(starts, ends)
        _require(found.ends == ends, number is None or found.numbers == number)
        return found

    def _fields(self, starts: np.ndarray, ends: np.ndarray) -> _Fields:
        """Every message's first field, then every second one, and so on."""
        owners, count = np.arange(len(starts)), 0
        steps: list[tuple[np.ndarray, ...]] = []
        while (goes_on := starts < ends).any():
            owners, starts, ends = owners[goes_on], starts[goes_on], ends[goes_on]
            found = self._first_field(starts, ends)
            steps.append((owners, found.numbers, found.starts, found.ends))
            starts, count = found.ends, count + len(owners)
            _require(len(steps) < _FREE_STEPS + count // _FEWEST_PER_STEP)
        _require(bool(steps))
        return _Fields(*map(np.concatenate, zip(*steps, strict=True)))


def _varints(data: np.ndarray, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each number, and where it ends."""
    first, ends = data[starts], starts + 1
    values, longer = (first & 0x7F).astype(np.int64), np.flatnonzero(first >= 0x80)
    for place in range(1, _LONGEST_VARINT):
        if not len(longer):
            break
        following = data[ends[longer]]
        values[longer] |= (following & 0x7F).astype(np.int64) << 7 * place
        ends[longer] += 1
        longer = longer[following >= 0x80]
    _require(not len(longer))
    return values, ends


def _require(*conditions: object) -> None:
    if not all(np.all(np.asarray(condition)) for condition in conditions):
        raise Irregular
