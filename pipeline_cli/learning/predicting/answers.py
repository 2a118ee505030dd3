"""Collects predictions as rows of Python values, for a program or a server."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.io.tables.table import Table
from pipeline_cli.learning.predicting.additions import Additions
from pipeline_cli.learning.predicting.options import PredictOptions
from pipeline_cli.learning.predicting.parts import Parts
from pipeline_cli.learning.predicting.rows import Rows, column_name
from pipeline_cli.learning.runs.parts import array_output
from pipeline_cli.learning.runs.trained import TrainedRun
from pipeline_cli.learning.tasks.base import Cells


def as_it_is(value: Any) -> Any:
    return value


def json_cell(value: Any) -> Any:
    """A float32 gets its own few digits, and what is no finite number is None."""
    if isinstance(value, np.generic):
        value = float(str(value)) if isinstance(value, np.floating) else value.item()
    return None if type(value) is float and not math.isfinite(value) else value


class Decoding:
    """How a run's predictions differ in Python from their cells in a file. Both go by the column's name."""

    def __init__(self, run: TrainedRun) -> None:
        self.tasks = tasks = run.supervision.tasks
        names = [(column_name(tasks, task, "prediction"), task) for task in tasks]
        # Predictions that are arrays.
        self.arrays = {name: (task, found) for name, task in names if (found := array_output(task))}
        # Classes that were numbers or booleans.
        self.classes = {
            name: dict(zip(task.target.classes, _typed(task.target.classes), strict=True))
            for name, task in names
            if task.has_one_class and (field := run.source_fields.get(task.field)) and not field.is_text
        }


def _typed(classes: Sequence[str]) -> Sequence[Any]:
    if {name.lower() for name in classes} <= {"true", "false"}:
        return [name.lower() == "true" for name in classes]
    for kind in (int, float):
        with contextlib.suppress(ValueError):
            return list(map(kind, classes))
    return classes


class Answers(Rows):
    """The `header` and the `rows` of `pipe predict`, with classes of their own type and with arrays."""

    def __init__(
        self,
        decoding: Decoding,
        plan: Plan,
        parts: Parts,
        kept: Table | None,
        options: PredictOptions,
        additions: Additions,
        cell: Callable[[Any], Any],
    ) -> None:
        self._decoding, self._plan, self.rows = decoding, plan, list[Any]()
        super().__init__(self.rows.extend, decoding.tasks, parts, kept, options, additions, cell)

    def _answers(self, positions: np.ndarray, outputs: Mapping[str, np.ndarray]) -> list[tuple[str, Cells]]:
        columns = super()._answers(positions, outputs)
        return [(name, self._decoded(name, cells, positions, outputs)) for name, cells in columns]

    def _decoded(self, name: str, cells: Cells, positions: np.ndarray, outputs: Mapping[str, np.ndarray]) -> Cells:
        if name in self._decoding.arrays:
            task, arrays = self._decoding.arrays[name]
            pairs = zip(positions.tolist(), outputs[task.field], strict=True)
            return [arrays.array(self._plan, task, position, output) for position, output in pairs]
        return list(map(self._decoding.classes[name].get, cells)) if name in self._decoding.classes else cells
