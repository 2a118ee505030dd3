"""Writes a run's predictions for new data, as `pipe predict` does."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pipeline_cli.core.diagnostics import refusal
from pipeline_cli.learning.predicting.future import FutureRows
from pipeline_cli.learning.predicting.options import PLAIN, PredictOptions
from pipeline_cli.learning.predicting.prediction_file import writing_rows
from pipeline_cli.learning.predicting.predictor import Predictor, Progress
from pipeline_cli.learning.predicting.rows import Rows, csv_cell
from pipeline_cli.learning.runs.parts import array_output


def predict(
    predictor: Predictor, paths: Sequence[str], options: PredictOptions, output: Path | None, progress: Progress
) -> dict[str, Any]:
    """Writes one row for each record, or one file if the task predicts arrays and the output is no CSV file."""
    tasks = predictor.tasks
    if options.probabilities and not any(task.has_classes for task in tasks):
        raise refusal("invalid-value", f"a {tasks[0].name} has no probabilities", hint="Leave out --probabilities.")
    if output and output.suffix.lower() != ".csv" and (arrays := array_output(tasks[0])):
        if options != PLAIN:
            hint = "Give --output a .csv file for those."
            raise refusal("invalid-value", f"{arrays.plural} have no columns to add to", hint=hint)
        checked = predictor.read_files(paths, options)
        return predictor.predict(checked, arrays.files(output, checked.plan, tasks[0]), progress)
    # What a function of the run prints must not land among the rows.
    with contextlib.redirect_stdout(sys.stderr):
        checked = predictor.read_files(paths, options)
    if checked.future:
        ahead = FutureRows(checked.future, tasks, checked.kept, options, checked.additions, csv_cell)
        with writing_rows(output, checked.plan.table, columns=ahead.header) as write:
            with contextlib.redirect_stdout(sys.stderr):
                counts = predictor.predict(checked, ahead, progress)
            write([ahead.header, *ahead.rows])
        return counts
    with (
        writing_rows(output, checked.plan.table, predictor.supervision.targets) as write,
        contextlib.redirect_stdout(sys.stderr),
    ):
        rows = Rows(write, tasks, checked.parts, checked.kept, options, checked.additions)
        write([rows.header])
        return predictor.predict(checked, rows, progress)
