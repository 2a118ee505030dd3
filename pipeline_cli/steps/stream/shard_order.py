"""The order of `shuffle: {shards}`, which is worked out from positions alone.

The shards are dealt in a random order into lanes. A lane goes through its shards one after another, and through each
shard's records in a random order. The lanes take turns, a longer one more often, so that all end together:

    lane 0:  c2 c0 c1 a1 a0 a2
    lane 1:  d0 d1 b3 b0 b2 b1      gives  c2 d0 c0 d1 c1 b3 a1 b0 a0 b2 a2 b1

Within a batch, the records of a lane are then put side by side. Ranks take consecutive parts of each batch, so each
keeps to its own lanes, and needs only their shards.
"""

from __future__ import annotations

import heapq
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pipeline_cli.steps.blocks import EPOCH_SHIFT, EPOCHS, POSITION_MASK
from pipeline_cli.steps.randomness import hashed, sorted_by_hash


@dataclass(frozen=True, eq=False)
class ShardOrder:
    """Each epoch's order of some records.

    It follows from the records that the plan expects, and not from those that come. So it is the same whether a
    filter runs before it or after it.
    """

    # The positions that may come, each once.
    rows: np.ndarray
    # By position, the number of the record's shard.
    shards: np.ndarray
    # The number of the first shard of each part of a mix. A part has lanes of its own, and so is evenly spread.
    firsts: Sequence[int]
    lanes: int
    # The size of the batches that follow, or 1.
    batch: int
    salted: int

    def positions(self, epoch: int) -> np.ndarray:
        """All the rows, in the epoch's order."""
        epoch_bits = epoch % EPOCHS << EPOCH_SHIFT
        sizes = np.bincount(self.shards[self.rows])
        dealt = sorted_by_hash(np.flatnonzero(sizes) + epoch_bits, self.salted + 1) & POSITION_MASK
        parts, lanes = np.searchsorted(self.firsts, dealt, side="right"), np.full(len(dealt), -1)
        for part in np.unique(parts):
            lanes[parts == part] = lanes.max() + 1 + _lanes_of(sizes[dealt[parts == part]], self.lanes)
        # The lanes are first laid end to end. NumPy sorts narrow integers fastest.
        places = np.zeros(len(sizes), np.min_scalar_type(len(dealt)))
        places[dealt[np.argsort(lanes, kind="stable")]] = np.arange(len(dealt))
        rows = sorted_by_hash(self.rows + epoch_bits, self.salted) & POSITION_MASK
        rows = rows[np.argsort(places[self.shards[rows]], kind="stable")]
        lengths = np.bincount(lanes, sizes[dealt]).astype(np.int64).tolist()
        turns = np.argsort(np.concatenate([(np.arange(length) + 0.5) / length for length in lengths]), kind="stable")
        full = len(turns) // self.batch * self.batch
        turns[:full].reshape(-1, self.batch).sort()
        turns[full:].sort()
        return rows[turns]

    def ranks(self, keys: np.ndarray, epoch: int) -> np.ndarray:
        """Numbers that sort these keys into the epoch's order."""
        ordered, positions = self.positions(epoch), keys & POSITION_MASK
        places = np.zeros(len(self.shards), np.int32)
        places[ordered] = np.arange(len(ordered), dtype=np.int32)
        # A copy that `balance` or `unbatch` has made would else come right after its original. It goes beside another
        # record of the same shard.
        if len(copies := np.flatnonzero(keys - positions != epoch % EPOCHS << EPOCH_SHIFT)):
            sizes, own = np.bincount(self.shards[ordered]), self.shards[positions[copies]]
            by_shard = ordered[np.argsort(self.shards[ordered], kind="stable")]
            drawn = (hashed(keys[copies], self.salted) % sizes[own].astype(np.uint64)).astype(np.int64)
            positions[copies] = by_shard[(np.cumsum(sizes) - sizes)[own] + drawn]
        return places[positions]


def _lanes_of(sizes: np.ndarray, count: int) -> np.ndarray:
    """For each shard in turn, the lane that has the fewest records so far."""
    totals, lanes = [(0, lane) for lane in range(min(count, len(sizes)))], []
    for size in sizes.tolist():
        total, lane = totals[0]
        heapq.heapreplace(totals, (total + size, lane))
        lanes.append(lane)
    return np.array(lanes)
