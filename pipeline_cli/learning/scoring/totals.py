"""Adds up the loss and the scores of batches of outputs, in NumPy."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from pipeline_cli.learning.learner import ScoredBatch, registered_learners
from pipeline_cli.learning.scoring.formulas import formula_for
from pipeline_cli.learning.scoring.numpy_ops import NUMPY_OPS
from pipeline_cli.learning.tasks.base import Task, score_names, total_loss
from pipeline_cli.learning.tasks.scores import LearnerMetric, MayBeUndefined, Score

# By target.
Arrays = Mapping[str, np.ndarray]
# Bytes of outputs that are gathered before they are counted, since each count costs a loop over the groups.
_MOST_BYTES_WAITING = 2**24


@np.errstate(all="ignore")
def losses_of(tasks: Sequence[Task], targets: Arrays, outputs: Arrays) -> dict[str, np.ndarray]:
    """For each target, each record's held-out loss."""
    return {task.field: task.losses(task.truth(targets, NUMPY_OPS), outputs[task.field], NUMPY_OPS) for task in tasks}


class Totals:
    """The running totals of some tasks' loss and scores. Those of two sets of records add up to those of both."""

    def __init__(self, tasks: Sequence[Task]) -> None:
        self.tasks = tasks
        scores = {name: (task, _computable(task.score(metric))) for name, (task, metric) in score_names(tasks).items()}
        # The summed loss, the number of records, and then each score's totals, which are views of this.
        self.vector = np.zeros(2 + sum(math.prod(shape) for _, score in scores.values() for shape in score.shapes))
        self._scores, end = {}, 2
        for name, (task, score) in scores.items():
            views = []
            for shape in score.shapes:
                start, end = end, end + math.prod(shape)
                views.append(self.vector[start:end].reshape(shape))
            self._scores[name] = task, score, views

    @property
    def records(self) -> int:
        return int(self.vector[1])

    def add(self, targets: Arrays, outputs: Arrays, losses: Arrays | None = None) -> None:
        summed = total_loss(self.tasks, losses or losses_of(self.tasks, targets, outputs))
        self.vector[:2] += summed.sum(dtype=np.float64), len(summed)
        with np.errstate(all="ignore"):
            for task, score, totals in self._scores.values():
                score.add(totals, task.truth(targets, NUMPY_OPS), outputs[task.field], NUMPY_OPS)

    def results(self) -> dict[str, float]:
        scores = {name: score.result(totals) for name, (_, score, totals) in self._scores.items()}
        return {"loss": float(self.vector[0] / max(self.vector[1], 1)), **scores}

    def defined_results(self) -> dict[str, float | None]:
        """With None, and no conventional value, for a score that these records leave undefined."""
        found = {name: value if math.isfinite(value) else None for name, value in self.results().items()}
        for name, (_, score, totals) in self._scores.items():
            if isinstance(score, MayBeUndefined) and not score.is_defined(totals):
                found[name] = None
        return found


class GroupTotals:
    """A table with a row of totals for each group of records, of which only the cells that are not zero are kept.

    For `auc` on 1,000 classes a row has half a million cells, and few of them are ever used.
    """

    def __init__(self, tasks: Sequence[Task]) -> None:
        # It holds one group's totals at a time.
        self._scratch = Totals(tasks)
        # By group, the columns that are not zero, and their values.
        self._rows: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    def add(self, groups: np.ndarray, batch: ScoredBatch) -> None:
        """`groups` has a number for each of the batch's records."""
        order, vector = np.argsort(groups, kind="stable"), self._scratch.vector
        for rows in np.split(order, np.flatnonzero(np.diff(groups[order])) + 1):
            group, parts = int(groups[rows[0]]), (batch.targets, batch.outputs, batch.losses)
            self._totals_of(group).add(*({name: values[rows] for name, values in it.items()} for it in parts))
            columns = np.flatnonzero(vector).astype(np.int32)
            self._rows[group] = columns, vector[columns]

    def _totals_of(self, group: int) -> Totals:
        self._scratch.vector[:] = 0
        if group in self._rows:
            columns, values = self._rows[group]
            self._scratch.vector[columns] = values
        return self._scratch

    def each(self) -> Iterator[tuple[int, Totals]]:
        """Each group in order, with totals that hold until the next is asked for."""
        return ((group, self._totals_of(group)) for group in sorted(self._rows))

    def take(self) -> tuple[np.ndarray, np.ndarray]:
        """Empties the table. Returns the columns that any group uses, and each group's row of those columns."""
        is_used = np.zeros(len(self._scratch.vector), bool)
        for columns, _ in self._rows.values():
            is_used[columns] = True
        places = np.cumsum(is_used) - 1
        table = np.zeros((len(self._rows), np.count_nonzero(is_used)))
        for row, group in enumerate(sorted(self._rows)):
            columns, values = self._rows.pop(group)
            table[row, places[columns]] = values
        return np.flatnonzero(is_used), table


class Gathered:
    """Joins scored batches into large ones with no features, and passes those on. `flush` passes on the last."""

    def __init__(self, watcher: Callable[[ScoredBatch], None]) -> None:
        self._watcher, self._waiting = watcher, list[ScoredBatch]()

    def add(self, batch: ScoredBatch) -> None:
        if self._waiting and _shapes(batch) != _shapes(self._waiting[0]):
            self.flush()
        self._waiting.append(replace(batch, features={}))
        if len(self._waiting) * sum(values.nbytes for values in batch.outputs.values()) > _MOST_BYTES_WAITING:
            self.flush()

    def flush(self) -> None:
        batches, self._waiting = self._waiting, []
        if batches:
            parts = zip(*((it.targets, it.outputs, it.losses) for it in batches), strict=True)
            self._watcher(ScoredBatch(np.concatenate([it.positions for it in batches]), {}, *map(_joined, parts)))


def _joined(parts: Sequence[Arrays]) -> dict[str, np.ndarray]:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _shapes(batch: ScoredBatch) -> list[tuple[int, ...]]:
    return [values.shape[1:] for values in batch.outputs.values()]


def _computable(score: Score | LearnerMetric) -> Score:
    if isinstance(score, LearnerMetric):
        return formula_for(score) or next(filter(None, (learner.score(score) for learner in registered_learners)))
    return score
