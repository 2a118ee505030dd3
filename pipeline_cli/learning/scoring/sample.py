"""Keeps a fair, seeded sample of a split's scored records, in bounded memory."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.learning.learner import ScoredBatch
from pipeline_cli.steps.randomness import hashed, salt


class ScoredSample:
    """Watches the scored batches of a plan: `add` each, and then `take` at most `size` records as one batch.

    It keeps only the `features` that are named, and only records at positions that `admits` passes.
    """

    def __init__(
        self, plan: Plan, size: int, admits: Callable[[np.ndarray], np.ndarray], features: Sequence[str] = ()
    ) -> None:
        self._size, self._admits, self._salt = size, admits, salt(plan.seed, "sample")
        self._blanks = {name: plan.result.schema.fields[name].kind.blank for name in features}
        # The records with the lowest hashes are kept, so the sample does not depend on how they are batched.
        self._highest_hash = np.uint64(2**64 - 1)
        self._batches, self._records = list[ScoredBatch](), 0

    def add(self, batch: ScoredBatch) -> None:
        positions = batch.positions
        rows = np.flatnonzero((hashed(positions, self._salt) <= self._highest_hash) & self._admits(positions))
        if len(rows):
            self._batches.append(rows_of(batch, rows, list(self._blanks)))
            self._records += len(rows)
        if self._records > 2 * self._size:
            self.take()

    def take(self) -> ScoredBatch | None:
        """In a random order, and with each record once. None if there is none."""
        if not self._batches:
            return None
        parts = zip(*((it.features, it.targets, it.outputs, it.losses) for it in self._batches), strict=True)
        positions = np.concatenate([batch.positions for batch in self._batches])
        whole = ScoredBatch(positions, *(self._joined(part) for part in parts))
        hashes, rows = np.unique(hashed(positions, self._salt), return_index=True)
        if len(rows) > self._size:
            self._highest_hash, rows = hashes[self._size - 1], rows[: self._size]
        self._batches, self._records = [rows_of(whole, rows, list(self._blanks))], len(rows)
        return self._batches[0]

    def _joined(self, parts: Sequence[Mapping[str, np.ndarray]]) -> dict[str, np.ndarray]:
        return {name: _padded([part[name] for part in parts], self._blanks.get(name, 0)) for name in parts[0]}


def rows_of(batch: ScoredBatch, rows: np.ndarray, features: Sequence[str] = ()) -> ScoredBatch:
    """Some of a batch's records, with only these features."""
    parts = {name: batch.features[name] for name in features}, batch.targets, batch.outputs, batch.losses
    return ScoredBatch(batch.positions[rows], *({name: np.asarray(it[name])[rows] for name in it} for it in parts))


def _padded(parts: Sequence[np.ndarray], blank: float) -> np.ndarray:
    """Joins batches, of which each may have padded its sequences to another length."""
    shapes = {part.shape[1:] for part in parts}
    if len(shapes) > 1:
        largest = np.max(list(shapes), 0)
        parts = [
            np.pad(part, [(0, 0), *((0, lack) for lack in largest - part.shape[1:])], constant_values=blank)
            for part in parts
        ]
    return np.concatenate(parts)
