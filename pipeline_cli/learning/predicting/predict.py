"""Writes a run's predictions for new data, as `pipe predict` does."""

from __future__ import annotations

import contextlib
import sys
from pathlib import Path
from typing import Any

from pipeline_cli.core.diagnostics import refusal
from pipeline_cli.learning.predicting.inputs import PredictionInput
from pipeline_cli.learning.predicting.prediction_file import writing_rows
from pipeline_cli.learning.predicting.predictor import Predictor, Progress
from pipeline_cli.learning.predicting.rows import Rows
from pipeline_cli.learning.runs.parts import array_output


def predict(
    predictor: Predictor, given: PredictionInput, output: Path | None, progress: Progress, *, probabilities: bool
) -> dict[str, Any]:
    """Writes one row for each record, or one file if the task predicts arrays and the output is no CSV file."""
    tasks = predictor.tasks
    if probabilities and not any(task.has_classes for task in tasks):
        raise refusal("invalid-value", f"a {tasks[0].name} has no probabilities", hint="Leave out --probabilities.")
    if output and output.suffix.lower() != ".csv" and (arrays := array_output(tasks[0])):
        if probabilities or given.keep:
            hint = "Give --output a .csv file for those."
            raise refusal("invalid-value", f"{arrays.plural} have no columns to add to", hint=hint)
        checked = predictor.read(given)
        return predictor.predict(checked, arrays.files(output, checked.plan, tasks[0]), progress)
    # What a function of the run prints must not land among the rows.
    with contextlib.redirect_stdout(sys.stderr):
        checked = predictor.read(given)
    with (
        writing_rows(output, checked.plan.table, predictor.supervision.targets) as write,
        contextlib.redirect_stdout(sys.stderr),
    ):
        rows = Rows(
            write, checked.plan.table, tasks, kept=checked.kept, parts=checked.parts, probabilities=probabilities
        )
        return predictor.predict(checked, rows, progress)
