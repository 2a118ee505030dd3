"""Writes each record's prediction from the fold that held it out, and the labels that those put in doubt."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.io.tables.table import Table
from pipeline_cli.learning.learner import ScoredBatch
from pipeline_cli.learning.predicting.parts import Parts
from pipeline_cli.learning.predicting.prediction_file import writing_rows
from pipeline_cli.learning.predicting.rows import Rows, csv_cell
from pipeline_cli.learning.tasks.base import Task

PREDICTIONS = "out_of_fold.csv"
SUSPECTS = "suspect_labels.csv"
# A number, or a whole array of classes, is never quite right, so its loss must be this many times the median.
_OUTLYING_LOSS = 20


class OutOfFold:
    """Gathers the scored batches of all folds, and then writes the two files."""

    def __init__(self, table: Table) -> None:
        self._table, self._header, self._rows = table, list[Any](), list[list[Any]]()
        self._positions = list[np.ndarray]()
        # By task: each record's loss, and whether its prediction is another than its target.
        self._losses, self._is_wrong = dict[str, list[np.ndarray]](), dict[str, list[np.ndarray]]()
        self._tasks: Sequence[Task] = ()

    def of_fold(self, number: int, plan: Plan, tasks: Sequence[Task]) -> Callable[[ScoredBatch], None]:
        parts = Parts.of(plan)
        rows = Rows(
            lambda more: self._rows.extend(map(list, more)),
            self._table,
            tasks,
            scored_in="fold",
            part_columns=parts.column_names,
        )
        # `Rows` has just written the header.
        self._header, self._tasks = self._rows.pop(), tasks

        def add(batch: ScoredBatch) -> None:
            rows.add_scored(number, parts, batch)
            self._positions.append(parts.sources(batch.positions))
            for task in tasks:
                is_wrong = task.is_wrong(batch.targets[task.field], batch.outputs[task.field])
                self._is_wrong.setdefault(task.field, []).append(is_wrong)
                self._losses.setdefault(task.field, []).append(batch.losses[task.field])

        return add

    def write(self, folder: Path) -> int:
        """Returns the number of suspects."""
        with writing_rows(folder / PREDICTIONS, self._table, [task.field for task in self._tasks]) as write:
            order = np.argsort(np.concatenate(self._positions), kind="stable")
            write([self._header, *(self._rows[index] for index in order.tolist())])
        losses = np.max([self._suspicious_losses(task) for task in self._tasks], axis=0)
        suspects = np.argsort(-losses, kind="stable")[: np.count_nonzero(losses)].tolist()
        with writing_rows(folder / SUSPECTS, self._table, [task.field for task in self._tasks]) as write:
            rows = [[*self._rows[index], csv_cell(float(losses[index]))] for index in suspects]
            write([[*self._header, "loss"], *rows])
        return len(suspects)

    def _suspicious_losses(self, task: Task) -> np.ndarray:
        """0 for a record that raises no doubt."""
        losses, is_wrong = np.concatenate(self._losses[task.field]), np.concatenate(self._is_wrong[task.field])
        if task.per_pixel or not task.has_classes:
            is_wrong &= losses > _OUTLYING_LOSS * np.median(losses)
        return np.where(is_wrong, losses, 0)
