"""An expansion tells which records a step such as `explode` makes of each record that it is given.

The records given are the parents, and those made are their children. Children get positions of their own, after all
that were in use. So a position means one thing in a whole plan, and later steps shuffle, slice and store children just
as they do the source's records. With five positions in use, and counts of 2, 0, 1, 0 and 0, the children of record 0
are 5 and 6, and that of record 2 is 7.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pipeline_cli.core.diagnostics import Diagnostic, SpecError
from pipeline_cli.io.store.fingerprints import digest, digest_array
from pipeline_cli.io.tables.columns import Column
from pipeline_cli.steps.blocks import POSITION_MASK


@dataclass(frozen=True, eq=False)
class Expansion:
    """The children of one split's records at one step."""

    # By position, how many children each record has. It is 0 for those that never reach the step.
    counts: np.ndarray
    # The children's values that need no kernel, each column from the first child on.
    columns: Mapping[str, Column] = dataclasses.field(default_factory=dict)
    # Changes whenever those values may have. None if nothing tells, so that nothing made of them may be stored.
    columns_key: str | None = ""
    # Whether the parents were read to count them. Those that have children are then known to pass every earlier step.
    has_read: bool = False
    # What the step has found out and needs again in other splits and for new data, as JSON can hold it.
    learned: Any = None
    # The bad records that were left out in counting, by position.
    left_out: tuple[tuple[int, Diagnostic], ...] = ()
    # For children whose positions say little of what they hold: a hash of that, by which a loader knows its state.
    content_hash: str | None = None

    def __post_init__(self) -> None:
        if (total := len(self.counts) + int(self.counts.sum())) > POSITION_MASK:
            raise SpecError("too-large", f"this makes {total:,} records, and a split can have {POSITION_MASK:,}")

    @property
    def first(self) -> int:
        """The position of the first child."""
        return len(self.counts)

    @cached_property
    def key(self) -> str:
        return digest(digest_array(self.counts), self.columns_key)

    @cached_property
    def parents(self) -> np.ndarray:
        """The position of each child's parent, from the first child on."""
        return np.repeat(np.arange(self.first, dtype=np.int32), self.counts)

    @cached_property
    def _eldest(self) -> np.ndarray:
        """By position, that of the record's first child."""
        return self.first + np.cumsum(self.counts, dtype=np.int64) - self.counts

    def children(self, keys: np.ndarray) -> np.ndarray:
        """The keys of these records' children, in order. Positions will do for keys."""
        positions = keys & POSITION_MASK
        counts = self.counts[positions]
        before = np.cumsum(counts, dtype=np.int64) - counts
        return np.repeat(keys - positions + self._eldest[positions] - before, counts) + np.arange(counts.sum())

    def origins(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For the keys of children: their parents' keys, and which child of its parent each is, from 0."""
        positions = keys & POSITION_MASK
        parents = self.parents[positions - self.first]
        return keys - positions + parents, positions - self._eldest[parents]

    def made_from(self, positions: np.ndarray) -> np.ndarray:
        """The positions of all records that went into these children."""
        return np.unique(self.parents[positions - self.first])

    def made_of(self, positions: np.ndarray) -> np.ndarray:
        """The positions of all children that these records went into."""
        return self.children(positions)

    def parent_or_own(self, positions: np.ndarray) -> np.ndarray:
        """Each child's parent, and any earlier position as it is."""
        if not len(self.parents):
            return positions
        return np.where(positions < self.first, positions, self.parents.take(positions - self.first, mode="clip"))
