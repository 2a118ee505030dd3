"""What a score is worth: the baseline's score on the same records, and a 95% range.

The range is a bootstrap. Records fall into groups at random, and since totals add up, a resample is a weighted sum.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import tensorflow as tf

from pipeline_cli.core.diagnostics import notices
from pipeline_cli.core.frameworks import Tensor
from pipeline_cli.learning.learners.keras.names import is_lower_better
from pipeline_cli.learning.scoring.objective import Objective
from pipeline_cli.learning.scoring.scorer import ScoredBatch
from pipeline_cli.learning.tasks.base import Task, score_names
from pipeline_cli.steps.blocks import Record
from pipeline_cli.steps.randomness import hashed

# Enough that the ends of a 95% range each rest on 25 of them.
_RESAMPLES = 1000
# Records fall into this many groups, or into fewer if all groups together would have more than _MOST_TOTALS totals.
_MOST_GROUPS = 256
_MOST_TOTALS = 2**23
# Fewer groups than this would make the range itself too uncertain.
_FEWEST_GROUPS = 32
# Totals that cross to or from TensorFlow in one call: 8 MB, which it copies several times.
_TOTALS_AT_ONCE = 2**20
# Bytes of outputs that are gathered before they are counted, since each count costs a loop over the groups.
_MOST_BYTES_WAITING = 2**24


@dataclass(frozen=True)
class SplitScores:
    scores: dict[str, float]
    # Empty for a run that did not save how often each class occurs.
    baseline: dict[str, float]
    interval: dict[str, tuple[float, float]]
    # The targets whose baseline is the last value.
    forecasts: tuple[str, ...] = ()

    def failures(self, tasks: Sequence[Task]) -> list[str]:
        """A sentence for each target at which the model is no better than the baseline."""
        if not self.baseline:
            return []
        found = []
        for task in tasks:
            names = [name for name, (owner, _) in score_names(tasks).items() if owner is task]
            judged = [name for name in names if name.rpartition("/")[2] in (task.headline, *task.options.metrics)]
            name = judged[0]
            if not max(map(self._gain, judged)) > 1e-6 * abs(self.baseline[name]):
                figures = f"{name} is {self.scores[name]:.4g}, against {self.baseline[name]:.4g}"
                habit = "repeats the last value" if task.field in self.forecasts else "ignores its input"
                found.append(f"the model does not beat the baseline, which {habit}: {figures}")
        return found

    def _gain(self, name: str) -> float:
        difference = self.scores[name] - self.baseline[name]
        return -difference if is_lower_better(name) else difference

    def warn(self, split: str, tasks: Sequence[Task]) -> None:
        for failure in self.failures(tasks):
            notices.warning("warning: on %s, %s", split, failure)


class _GroupTotals:
    """A table with a row of totals for each group of records, of which only the cells that are not zero are kept.

    For `auc` on 1,000 classes a row has half a million cells, and few of them are ever used.
    """

    def __init__(self) -> None:
        # By group, the columns that are not zero, and their values.
        self._rows: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    def add(self, group: int, totals: np.ndarray) -> None:
        if group in self._rows:
            columns, values = self._rows[group]
            totals = totals.copy()
            totals[columns] += values
        columns = np.flatnonzero(totals).astype(np.int32)
        self._rows[group] = columns, totals[columns]

    def take(self, width: int) -> tuple[np.ndarray, np.ndarray]:
        """Empties the table. Returns the columns that any group uses, and each group's row of those columns."""
        is_used = np.zeros(width, bool)
        for columns, _ in self._rows.values():
            is_used[columns] = True
        places = np.cumsum(is_used) - 1
        table = np.zeros((len(self._rows), np.count_nonzero(is_used)))
        for row, group in enumerate(sorted(self._rows)):
            columns, values = self._rows.pop(group)
            table[row, places[columns]] = values
        return np.flatnonzero(is_used), table


class Evaluator:
    """Works out the baseline's scores and the 95% ranges. It is given one split's batches, and then the next's."""

    def __init__(self, tasks: Sequence[Task]) -> None:
        self._objective = Objective(tasks)
        self._variables = self._objective.variables
        self._sizes = [math.prod(variable.shape) for variable in self._variables]
        # A group's totals are the objective's variables, end to end.
        self._width = sum(self._sizes)
        self._groups = min(_MOST_GROUPS, max(_FEWEST_GROUPS, _MOST_TOTALS // self._width))
        self._totals, self._records = _GroupTotals(), 0
        self._waiting: list[ScoredBatch] = []
        # For the split that comes next: by target and then by position, a baseline that is not always the same.
        self.last_values: Mapping[str, np.ndarray] = {}
        self._baseline = None
        if all(task.target.is_learnt for task in tasks):
            self._baseline = Objective(
                [replace(it, options=it.options.model_copy(update={"threshold": None})) for it in tasks]
            )
        self._totals_of = tf.function(self._totals_of_groups, autograph=False, reduce_retracing=True)
        self._results_of = tf.function(self._results_of_totals, autograph=False, reduce_retracing=True)

    def add(self, batch: ScoredBatch) -> None:
        if self._waiting and _shapes(batch) != _shapes(self._waiting[0]):
            self._take_waiting()
        self._waiting.append(replace(batch, features={}))
        if len(self._waiting) * sum(values.nbytes for values in batch.outputs.values()) > _MOST_BYTES_WAITING:
            self._take_waiting()

    def _take_waiting(self) -> None:
        batches, self._waiting = self._waiting, []
        positions = np.concatenate([it.positions for it in batches])
        groups = (hashed(positions, 1) % self._groups).astype(np.int64)
        order = np.argsort(groups, kind="stable")
        targets = _in_order([batch.targets for batch in batches], order)
        outputs = _in_order([batch.outputs for batch in batches], order)
        present, starts = np.unique(groups[order], return_index=True)
        arguments = tf.nest.map_structure(tf.constant, (targets, outputs))
        bounds, at_once = np.append(starts, len(order)), max(1, _TOTALS_AT_ONCE // self._width)
        for first in range(0, len(present), at_once):
            rows = self._totals_of(*arguments, tf.constant(bounds[first : first + at_once + 1])).numpy()
            for group, row in zip(present[first : first + at_once].tolist(), rows, strict=True):
                self._totals.add(group, row)
        self._records += len(positions)
        if self._baseline:
            same = {it.field: np.broadcast_to(it.baseline(), outputs[it.field].shape) for it in self._baseline.tasks}
            same |= {name: values[positions[order]] for name, values in self.last_values.items()}
            blind = {name: tf.constant(values, tf.float32) for name, values in same.items()}
            self._baseline.score_batch(arguments[0], blind)

    def _totals_of_groups(self, targets: Record, outputs: Record, bounds: Tensor) -> Tensor:
        def of_group(number: Tensor) -> Tensor:
            self._objective.reset()
            rows = slice(bounds[number], bounds[number + 1])
            self._objective.score_batch(*tf.nest.map_structure(lambda values: values[rows], (targets, outputs)))
            return tf.concat([tf.reshape(tf.cast(it, tf.float64), [-1]) for it in self._variables], 0)

        return tf.map_fn(of_group, tf.range(tf.size(bounds) - 1), fn_output_signature=tf.float64, parallel_iterations=1)

    def _results_of_totals(self, columns: Tensor, totals: Tensor) -> Record:
        """The scores for each row of `totals`, which holds only the given columns."""

        def of_one(used: Tensor) -> Record:
            row = tf.scatter_nd(columns[:, None], used, tf.constant([self._width], tf.int64))
            for variable, values in zip(self._variables, tf.split(row, self._sizes), strict=True):
                variable.assign(tf.cast(tf.reshape(values, variable.shape), variable.dtype))
            return self._objective.result_tensors()

        kinds = dict.fromkeys(["loss", *score_names(self._objective.tasks)], tf.float64)
        return dict(tf.map_fn(of_one, totals, fn_output_signature=kinds, parallel_iterations=1))

    def finish(self, scores: Mapping[str, float], *, resamples: bool = True) -> SplitScores:
        """`scores` are those of all the batches since the last call."""
        if self._waiting:
            self._take_waiting()
        interval = self._ranges(scores) if resamples else {}
        baseline = self._baseline.results() if self._baseline else {}
        self._totals, self._records = _GroupTotals(), 0
        if self._baseline:
            self._baseline.reset()
        return SplitScores(dict(scores), baseline, interval, tuple(self.last_values))

    def _ranges(self, scores: Mapping[str, float]) -> dict[str, tuple[float, float]]:
        columns, totals = self._totals.take(self._width)
        draws = hashed(np.arange(_RESAMPLES * len(totals)), 2).reshape(_RESAMPLES, -1) % len(totals)
        weights = np.array([np.bincount(row, minlength=len(totals)) for row in draws.astype(np.int64)], np.float64)
        used, at_once = tf.constant(columns, tf.int64), max(1, _TOTALS_AT_ONCE // len(columns))
        parts = [
            self._results_of(used, tf.constant(weights[first : first + at_once] @ totals))
            for first in range(0, _RESAMPLES, at_once)
        ]
        named, interval = score_names(self._objective.tasks), {}
        for name, value in scores.items():
            exact = None
            if name in named:
                task, keras_class = named[name]
                exact = task.exact_range(keras_class, value, self._records)
            low, high = exact or np.quantile(np.concatenate([part[name] for part in parts]), [0.025, 0.975]).tolist()
            interval[name] = min(low, value), max(high, value)
        return interval


def _in_order(parts: Sequence[Mapping[str, np.ndarray]], order: np.ndarray) -> dict[str, np.ndarray]:
    return {name: np.concatenate([part[name] for part in parts])[order] for name in parts[0]}


def _shapes(batch: ScoredBatch) -> list[tuple[int, ...]]:
    return [values.shape[1:] for values in batch.outputs.values()]
