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
from pipeline_cli.learning.predicting.rows import ScoredRows, csv_cell
from pipeline_cli.learning.reports.mistakes import OUTLYING_LOSS, place_of
from pipeline_cli.learning.runs.mistakes import Records, Scored
from pipeline_cli.learning.tasks.base import Task

PREDICTIONS = "out_of_fold.csv"
SUSPECTS = "suspect_labels.csv"
_SUSPECTS_KEPT = 240  # of each target, for `pipe view`; ten pages


class OutOfFold:
    """Gathers the scored batches of all folds, and then writes the two files."""

    def __init__(self, table: Table) -> None:
        self._table, self._header, self._rows = table, list[Any](), list[list[Any]]()
        self._positions = list[np.ndarray]()
        # By task: each record's loss, and whether its prediction is another than its target.
        self._losses, self._is_wrong = dict[str, list[np.ndarray]](), dict[str, list[np.ndarray]]()
        # By task and row, for a wrong prediction: its fold's parts, its position there, and it and its truth in words.
        self._wrong: dict[tuple[str, int], tuple[Parts, int, tuple[str, str]]] = {}
        self._tasks: Sequence[Task] = ()

    def of_fold(self, number: int, plan: Plan, tasks: Sequence[Task]) -> Callable[[ScoredBatch], None]:
        parts = Parts.of(plan)
        rows = ScoredRows(self._table, tasks, [parts], "fold")
        self._header, self._tasks = rows.header, tasks

        def add(batch: ScoredBatch) -> None:
            first = len(self._rows)
            self._rows += rows.of(number, parts, batch)
            self._positions.append(parts.sources(batch.positions))
            for task in tasks:
                targets, outputs = batch.targets[task.field], batch.outputs[task.field]
                is_wrong = task.is_wrong(targets, outputs)
                for row in np.flatnonzero(is_wrong).tolist():
                    words = task.in_words(targets[row], outputs[row])
                    self._wrong[task.field, first + row] = parts, int(batch.positions[row]), words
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

    def suspects(self) -> dict[str, Records]:
        """By target, with each record as the source has it, since a fold numbers the parts of records its own way."""
        found, sources = {}, np.concatenate(self._positions)
        for task in self._tasks:
            losses, kept = self._suspicious_losses(task), []
            count = int(np.count_nonzero(losses))
            for row in np.argsort(-losses, kind="stable")[: min(count, _SUSPECTS_KEPT)].tolist():
                parts, position, (truth, prediction) = self._wrong[task.field, row]
                source, loss, where = int(sources[row]), float(losses[row]), place_of(parts, position)
                kept.append(Scored(source=source, loss=loss, truth=truth, prediction=prediction, where=where))
            found[task.field] = Records(count=count, kept=kept)
        return found

    def _suspicious_losses(self, task: Task) -> np.ndarray:
        """0 for a record that raises no doubt."""
        losses, is_wrong = np.concatenate(self._losses[task.field]), np.concatenate(self._is_wrong[task.field])
        if task.per_pixel or not task.has_classes:
            is_wrong &= losses > OUTLYING_LOSS * np.median(losses)
        return np.where(is_wrong, losses, 0)
