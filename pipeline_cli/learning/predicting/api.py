"""A finished run, for Python programs."""

from __future__ import annotations

import contextlib
import os
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pipeline_cli.core.diagnostics import refusal
from pipeline_cli.io.locations.lookup_cache import lookup_cache, reset_lookup_cache
from pipeline_cli.learning.predicting.frames import FRAME
from pipeline_cli.learning.predicting.inputs import PredictionInput
from pipeline_cli.learning.predicting.predict import Prediction
from pipeline_cli.learning.predicting.prediction_file import WriteRows
from pipeline_cli.learning.predicting.rows import Rows, column_name
from pipeline_cli.learning.runs.opening import opened_run
from pipeline_cli.learning.tasks.base import Task
from pipeline_cli.modalities.image.predicted_masks import full_size_mask

Address = str | os.PathLike[str]


class Run:
    """Get one from `load_run`."""

    def __init__(self, folder: str, overrides: Sequence[str], *, trust_code: bool = False) -> None:
        # A run in a bucket is used from a copy, which lasts as long as this does.
        stack = contextlib.ExitStack()
        weakref.finalize(self, stack.close)
        self._run = stack.enter_context(opened_run(folder, overrides, trust_code=trust_code))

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
        return self._predicted(PredictionInput([FRAME], keep, data), probabilities).set_axis(data.index)

    def _predicted(self, given: PredictionInput, probabilities: bool) -> pd.DataFrame:
        tasks, store, written = self._run.tasks, lookup_cache().store, list[list[Any]]()
        try:
            prediction = Prediction(self._run, given)
            rows = _RowsWithMasks(prediction, lambda more: written.extend(map(list, more)), tasks, probabilities)
            prediction.write_to(rows, lambda done, total: None)
        finally:
            # This forgets what was fetched for the input, and the program's pipelines get their store back.
            reset_lookup_cache(store)
        frame = pd.DataFrame(written[1:], columns=written[0])
        for task in tasks:
            name, field = column_name(tasks, task, "prediction"), self._run.source_fields.get(task.field)
            if task.per_pixel:
                # A record that was skipped has a row, but no mask.
                masks = iter(rows.masks)
                frame[name] = pd.Series([next(masks) if pd.notna(cell) else None for cell in frame[name]], dtype=object)
            elif task.has_one_class and field and not field.is_text:
                frame[name] = frame[name].map(dict(zip(task.target.classes, _typed(task.target.classes), strict=True)))
        return frame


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
