"""Takes new data from a pandas DataFrame, and gives predictions as one. Only `Run.predict` needs pandas."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, TypeGuard

import numpy as np
import pandas as pd

from pipeline_cli.core.diagnostics import refusal
from pipeline_cli.io.tables.columns import objects
from pipeline_cli.learning.predicting.answers import Answers
from pipeline_cli.learning.predicting.parts import PART
from pipeline_cli.learning.predicting.records import Dicts


def is_frame(data: object) -> TypeGuard[pd.DataFrame]:
    return isinstance(data, pd.DataFrame)


class FrameRecords:
    """A DataFrame's rows as `Records`. A column of dicts has the fields `outer.inner`."""

    name = "DataFrame"

    def __init__(self, frame: pd.DataFrame) -> None:
        self._frame, self.sizes = frame, [len(frame)]
        self._labels = {str(label): label for label in frame.columns.tolist()}

    def keys(self) -> Iterable[str]:
        return self._labels

    def values(self, name: str) -> Sequence[Any] | np.ndarray | None:
        if name not in self._labels:
            return self._nested(name) if "." in name else None
        column = self._frame[self._labels[name]]
        if column.ndim > 1:
            raise refusal("column-mismatch", f"two columns are named '{name}'", self.name, hint="Rename or drop one.")
        if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biufM":
            return column.to_numpy()
        return column.tolist()

    def _nested(self, name: str) -> Sequence[Any] | None:
        outer = [label for key, label in self._labels.items() if name.startswith(f"{key}.")]
        return Dicts([self._frame[outer].to_dict("records")]).values(name) if outer else None


def frame_of(answers: Answers, labels: pd.Index | None = None) -> pd.DataFrame:
    """`labels` has one for each record of the input, which the rows of its parts all get."""
    header, rows = answers.header, answers.rows
    if labels is not None and len(rows) != len(labels):
        labels = labels[_records_of(answers)]
    if len({*header}) < len(header):
        return pd.DataFrame(rows, labels, header)
    # For one row, this takes half the time of the above.
    columns = map(_column, zip(*rows, strict=True))
    return pd.DataFrame(dict(zip(header, columns, strict=True)), labels, copy=False)


def _records_of(answers: Answers) -> np.ndarray:
    """For each row, its record's place in the input."""
    column = answers.header.index(PART)
    return np.cumsum([row[column] in (1, None) for row in answers.rows]) - 1


def _column(cells: Sequence[Any]) -> Any:
    types = set(map(type, cells))
    if len(types) == 1 and types <= {bool, float, np.float32, int}:
        return np.array(cells)
    return objects(cells) if np.ndarray in types or types == {type(None)} else list(cells)
