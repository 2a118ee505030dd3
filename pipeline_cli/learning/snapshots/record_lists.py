"""Lists each split's records as hashes, and says which came, went or moved between two such lists."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from pipeline_cli.core.wording import counted

# The length of a record's hash.
BITS = 40
# From fewer sampled records, no number is estimated.
_FEWEST_TO_ESTIMATE_BY = 16


@dataclass(frozen=True)
class RecordList:
    """The hashes of each split's records. Of very many, those below a bound stand for all."""

    # The fields that the hashes are made from.
    fields: Sequence[str]
    # By split, sorted and distinct.
    hashes: Mapping[str, np.ndarray]
    # By split, one hash of all its records, with their labels.
    digests: Mapping[str, str]
    # One record in so many is listed. It is a power of two.
    one_in: int = 1

    def thinned(self, one_in: int) -> RecordList:
        hashes = {split: listed[listed < 2**BITS // one_in] for split, listed in self.hashes.items()}
        return RecordList(self.fields, hashes, self.digests, max(one_in, self.one_in))

    def at_most(self, size: int) -> RecordList:
        total = sum(map(len, self.hashes.values()))
        return self.thinned(self.one_in << (max(total - 1, 0) // size).bit_length())


def count_changes(old: Mapping[str, int], new: Mapping[str, int]) -> Iterator[str]:
    for split in {**old, **new}:
        if (before := old.get(split, 0)) != (after := new.get(split, 0)):
            yield f"{split} had {before:,} records, and has {after:,}"


def record_changes(old: RecordList, new: RecordList) -> Iterator[tuple[str, str]]:
    """Each with its kind. Records with other fields cannot be matched."""
    if sorted(old.fields) != sorted(new.fields):
        return
    one_in = max(old.one_in, new.one_in)
    before, after = old.thinned(one_in).hashes, new.thinned(one_in).hashes
    nothing = np.zeros(0, np.uint64)
    splits = list({**before, **after})
    left, came = {}, {}
    for split in splits:
        was, now = before.get(split, nothing), after.get(split, nothing)
        left[split] = np.setdiff1d(was, now, assume_unique=True)
        came[split] = np.setdiff1d(now, was, assume_unique=True)
    fewest = 1 if one_in == 1 else _FEWEST_TO_ESTIMATE_BY

    def amount(hashes: np.ndarray) -> str:
        if len(hashes) < fewest:
            return "some records"
        text = counted(len(hashes) * one_in, "record")
        return f"about {text}" if one_in > 1 else text

    for start, end in itertools.permutations(splits, 2):
        moved = np.intersect1d(left[start], came[end], assume_unique=True)
        if len(moved):
            yield "splits", f"{amount(moved)} moved from {start} to {end}"
    all_left, all_came = np.concatenate(list(left.values())), np.concatenate(list(came.values()))
    for split in splits:
        added, removed = np.setdiff1d(came[split], all_left), np.setdiff1d(left[split], all_came)
        parts = [f"{verb} {amount(hashes)}" for verb, hashes in (("gained", added), ("lost", removed)) if len(hashes)]
        if len(added) + len(removed) >= fewest:
            doubt = ", or they were edited" if len(parts) > 1 else ""
            yield "records", f"{split} {' and '.join(parts)}{doubt}"
        elif parts:
            yield "records", f"in {split}, some records differ"
        elif not len(left[split]) + len(came[split]) and old.digests.get(split) != new.digests.get(split):
            what = "labels or copies of its records" if one_in == 1 else "a few records or labels"
            yield "records", f"in {split}, {what} differ"
