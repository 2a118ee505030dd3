"""A finished run, for Python programs."""

from __future__ import annotations

import contextlib
import os
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from pipeline_cli.diagnostics import PipeError, refusal
from pipeline_cli.locations.addresses import absolute
from pipeline_cli.sources import parse_source
from pipeline_cli.tables.markers import MISSING
from pipeline_cli.tasks.base import Task
from pipeline_cli.training.predicting.booleans import has_class
from pipeline_cli.training.predicting.inputs import PredictionInput
from pipeline_cli.training.predicting.mask_files import full_size_mask
from pipeline_cli.training.predicting.predict import Prediction
from pipeline_cli.training.predicting.prediction_file import WriteRows
from pipeline_cli.training.predicting.rows import Rows, column_name
from pipeline_cli.training.runs.opening import opened_run

Address = str | os.PathLike[str]


class Run:
    """Get one from `load_run`."""

    def __init__(self, folder: str, overrides: Sequence[str]) -> None:
        # A run in a bucket is used from a copy, which lasts as long as this does.
        stack = contextlib.ExitStack()
        weakref.finalize(self, stack.close)
        self._run = stack.enter_context(opened_run(folder, overrides))

    def predict(
        self,
        data: Address | Sequence[Address] | pd.DataFrame,
        *,
        keep: str | Sequence[str] = (),
        probabilities: bool = False,
    ) -> pd.DataFrame:
        """The columns of `pipe predict`, with a DataFrame's own index. A mask is an array. Raises PipeError."""
        keep = [keep] if isinstance(keep, str) else list(keep)
        if not isinstance(data, pd.DataFrame):
            paths = [data] if isinstance(data, str | os.PathLike) else data
            if isinstance(data, Mapping) or not all(isinstance(path, str | os.PathLike) for path in paths):
                hint = "One row of a DataFrame is `frame.iloc[[0]]`."
                raise refusal("invalid-value", "the data should be a DataFrame, or paths", hint=hint)
            return self._predicted(PredictionInput([os.fspath(path) for path in paths], keep), probabilities)
        with tempfile.TemporaryDirectory(prefix="pipe-") as folder:
            file = os.path.join(folder, "frame.parquet")
            self._save(data, keep, file)
            given = PredictionInput([file], keep, parse_source({"type": "parquet", "path": file}))
            try:
                frame = self._predicted(given, probabilities)
            except PipeError as error:
                raise PipeError(
                    *(replace(it, file="DataFrame") if it.file == file else it for it in error.diagnostics)
                ) from None
        return frame.set_axis(data.index)

    def _save(self, frame: pd.DataFrame, keep: list[str], file: str) -> None:
        fields, columns = self._run.source_fields, dict[str, pa.Array]()
        for label, values in frame.items():
            name = str(label)
            if name in fields and fields[name].kind == "path":
                values = values.map(lambda path: absolute(os.fspath(path)), na_action="ignore")
            elif name in fields and fields[name].is_text and not has_class(self._run, name, ""):
                # pandas reads a word such as NA as a gap, where training took it for a value.
                words = [word for word in MISSING if has_class(self._run, name, word)]
                values = values.astype(object).fillna(words[0]) if len(words) == 1 else values
            try:
                # The first column always goes in, or a file might have none to count its rows by.
                if name in fields or name in keep or not columns:
                    columns[name] = pa.array(values.map(np.ndarray.tolist) if _holds_arrays(values) else values)
            except (pa.ArrowException, TypeError) as error:
                raise refusal("bad-value", f"the column '{name}' is not of one type: {error}", "DataFrame") from None
        pq.write_table(pa.table(columns), file)

    def _predicted(self, given: PredictionInput, probabilities: bool) -> pd.DataFrame:
        prediction, tasks = Prediction(self._run, given), self._run.tasks
        written: list[list[Any]] = []
        rows = _RowsWithMasks(prediction, lambda more: written.extend(map(list, more)), tasks, probabilities)
        prediction.write_to(rows, lambda done, total: None)
        frame = pd.DataFrame(written[1:], columns=written[0])
        for task in tasks:
            name, about = column_name(tasks, task, "prediction"), self._run.source_fields.get(task.field)
            if task.per_pixel:
                # A record that was skipped has a row, but no mask.
                masks = iter(rows.masks)
                frame[name] = pd.Series([next(masks) if pd.notna(cell) else None for cell in frame[name]], dtype=object)
            elif task.has_one_class and about and not about.is_text:
                frame[name] = frame[name].map(dict(zip(task.goal.classes, _typed(task.goal.classes), strict=True)))
        return frame


def _holds_arrays(values: pd.Series) -> bool:
    return values.dtype == object and all(isinstance(value, np.ndarray) for value in values)


def _typed(classes: Sequence[str]) -> Sequence[Any]:
    if {name.lower() for name in classes} <= {"true", "false"}:
        return [name.lower() == "true" for name in classes]
    with contextlib.suppress(ValueError):
        return list(pd.to_numeric(list(classes)).tolist())
    return classes


class _RowsWithMasks(Rows):
    def __init__(self, prediction: Prediction, write: WriteRows, tasks: Sequence[Task], probabilities: bool) -> None:
        super().__init__(
            write, prediction.table, tasks, kept=prediction.kept, probabilities=probabilities, cell=lambda it: it
        )
        self.masks, self._plan = list[np.ndarray](), prediction.plan

    def add(self, positions: np.ndarray, outputs: Mapping[str, np.ndarray]) -> None:
        super().add(positions, outputs)
        for task in self._tasks:
            if task.per_pixel:
                pairs = zip(positions.tolist(), outputs[task.field], strict=True)
                self.masks += [full_size_mask(self._plan, task, position, chances) for position, chances in pairs]
