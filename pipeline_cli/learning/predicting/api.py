"""The object that `load_run` returns, which predicts into a DataFrame."""

from __future__ import annotations

import contextlib
import importlib.util
import os
import weakref
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from pipeline_cli.core.diagnostics import refusal
from pipeline_cli.io.locations.lookup_cache import lookup_cache, reset_lookup_cache
from pipeline_cli.learning.predicting.inputs import PredictionInput
from pipeline_cli.learning.predicting.parts import PART
from pipeline_cli.learning.predicting.prediction_file import WriteRows
from pipeline_cli.learning.predicting.predictor import CheckedInput, Predictor
from pipeline_cli.learning.predicting.rows import Rows, column_name
from pipeline_cli.learning.runs.parts import array_output
from pipeline_cli.learning.runs.run_folder import RunFolder
from pipeline_cli.learning.tasks.base import Task

if TYPE_CHECKING:
    import pandas as pd

Address = str | os.PathLike[str]


class Run:
    """A finished run, ready to predict. Get one from `load_run`."""

    def __init__(self, folder: str, overrides: Sequence[str], *, trust_code: bool = False) -> None:
        # A run in a bucket is used from a copy, which lasts as long as this does.
        stack = contextlib.ExitStack()
        weakref.finalize(self, stack.close)
        self._predictor = Predictor(stack.enter_context(RunFolder.opened(folder)), overrides, trust_code=trust_code)
        if importlib.util.find_spec("pandas") is None:
            message = "`load_run` predicts into a DataFrame, and pandas is not installed"
            raise refusal("missing-library", message, hint="Run `pip install pandas`.")

    def predict(
        self,
        data: Address | Sequence[Address] | pd.DataFrame,
        *,
        keep: str | Sequence[str] = (),
        probabilities: bool = False,
    ) -> pd.DataFrame:
        """The columns of `pipe predict`, with a DataFrame's own index. A mask is an array. Raises PipeError."""
        import pandas as pd

        from pipeline_cli.learning.predicting.frames import FRAME

        keep = [keep] if isinstance(keep, str) else list(keep)
        if not isinstance(data, pd.DataFrame):
            paths = [data] if isinstance(data, str | os.PathLike) else data
            if isinstance(data, Mapping) or not all(isinstance(path, str | os.PathLike) for path in paths):
                hint = "One row of a DataFrame is `frame.iloc[[0]]`."
                raise refusal("invalid-value", "the data should be a DataFrame, or paths", hint=hint)
            return self._predicted(PredictionInput([os.fspath(path) for path in paths], keep), probabilities)
        frame = self._predicted(PredictionInput([FRAME], keep, data), probabilities)
        if len(frame) == len(data):
            return frame.set_axis(data.index)
        # The rows of a record's parts all have its label.
        return frame.set_axis(data.index[(frame[PART].fillna(1) == 1).cumsum().to_numpy() - 1])

    def _predicted(self, given: PredictionInput, probabilities: bool) -> pd.DataFrame:
        import pandas as pd

        predictor, store, written = self._predictor, lookup_cache().store, list[list[Any]]()
        tasks = predictor.tasks
        try:
            checked = predictor.read(given)
            rows = _RowsWithArrays(checked, lambda more: written.extend(map(list, more)), tasks, probabilities)
            predictor.predict(checked, rows, lambda done, total: None)
        finally:
            # This forgets what was fetched for the input, and the program's pipelines get their store back.
            reset_lookup_cache(store)
        frame = pd.DataFrame(written[1:], columns=written[0])
        for task in tasks:
            name, field = column_name(tasks, task, "prediction"), predictor.run.source_fields.get(task.field)
            if task.field in rows.arrays:
                # A record that was skipped has a row, but no array.
                arrays = iter(rows.arrays[task.field])
                frame[name] = pd.Series([next(arrays) if pd.notna(it) else None for it in frame[name]], dtype=object)
            elif task.has_one_class and field and not field.is_text:
                frame[name] = frame[name].map(dict(zip(task.target.classes, _typed(task.target.classes), strict=True)))
        return frame


def _typed(classes: Sequence[str]) -> Sequence[Any]:
    import pandas as pd

    if {name.lower() for name in classes} <= {"true", "false"}:
        return [name.lower() == "true" for name in classes]
    with contextlib.suppress(ValueError):
        return list(pd.to_numeric(list(classes)).tolist())
    return classes


class _RowsWithArrays(Rows):
    def __init__(self, checked: CheckedInput, write: WriteRows, tasks: Sequence[Task], probabilities: bool) -> None:
        self._plan = checked.plan
        super().__init__(
            write,
            self._plan.table,
            tasks,
            kept=checked.kept,
            parts=checked.parts,
            probabilities=probabilities,
            cell=lambda it: it,
        )
        self._array_outputs = [(task, found) for task in tasks if (found := array_output(task))]
        self.arrays = {task.field: list[np.ndarray]() for task, _ in self._array_outputs}

    def add(self, positions: np.ndarray, outputs: Mapping[str, np.ndarray]) -> None:
        super().add(positions, outputs)
        for task, found in self._array_outputs:
            pairs = zip(positions.tolist(), outputs[task.field], strict=True)
            self.arrays[task.field] += [found.array(self._plan, task, position, output) for position, output in pairs]
