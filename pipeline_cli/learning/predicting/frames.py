"""Takes new data from a pandas DataFrame, and gives predictions as one. Only `Run.predict` needs pandas."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeGuard

import numpy as np
import pandas as pd

from pipeline_cli.core.diagnostics import refusal
from pipeline_cli.io.tables.dates.zones import UTC
from pipeline_cli.learning.predicting.answers import Answers
from pipeline_cli.learning.predicting.future import FutureRows
from pipeline_cli.learning.predicting.parts import PART
from pipeline_cli.learning.predicting.records import Dicts
from pipeline_cli.sources.objects.values import field_name

# Up to this many, all of a frame's cells are taken at once, which is sooner than taking each column.
_FEW_ROWS = 16


def is_frame(data: object) -> TypeGuard[pd.DataFrame]:
    return isinstance(data, pd.DataFrame)


class FrameRecords:
    """A DataFrame's rows as `Records`. A column of dicts has the fields `outer.inner`."""

    name = "DataFrame"

    def __init__(self, frame: pd.DataFrame) -> None:
        self._frame, self.sizes = frame, [len(frame)]
        labels = list(map(field_name, frame.columns.tolist()))
        self._places = {label: place for place, label in enumerate(labels)}
        self._repeated = {it for it in labels if labels.count(it) > 1} if len(self._places) < len(labels) else ()
        self._cells = frame.to_numpy(object).T.tolist() if len(frame) <= _FEW_ROWS else None

    def keys(self) -> Iterable[str]:
        return [*self._places, *self._levels()]

    def values(self, name: str) -> Sequence[Any] | np.ndarray | None:
        if name not in self._places:
            if (level := self._levels().get(name)) is not None:
                return self._frame.index.get_level_values(level).tolist()
            return self._nested(name) if "." in name else None
        if name in self._repeated:
            raise refusal("column-mismatch", f"two columns are named '{name}'", self.name, hint="Rename or drop one.")
        if self._cells is not None:
            return list(self._cells[self._places[name]])
        column = self._frame.iloc[:, self._places[name]]
        if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biufM":
            return column.to_numpy()
        return column.tolist()

    def _levels(self) -> dict[str, int]:
        """An index with a name is a field, as it is in training."""
        return {str(name): level for level, name in enumerate(self._frame.index.names) if name is not None}

    def _nested(self, name: str) -> Sequence[Any] | None:
        outer = [place for key, place in self._places.items() if name.startswith(f"{key}.")]
        return Dicts([self._frame.iloc[:, outer].to_dict("records")]).values(name) if outer else None


def frame_of(answers: Answers | FutureRows, labels: pd.Index | None = None) -> pd.DataFrame:
    """`labels` has one for each record of the input, which the rows of its parts all get."""
    header, rows = answers.header, answers.rows
    if isinstance(answers, FutureRows):
        return _with_dates(pd.DataFrame(rows, columns=header), answers.future.zones)
    if labels is not None and len(rows) != len(labels):
        labels = labels[_records_of(answers)]
    # A view, since a program may name its frame's columns.
    return pd.DataFrame(rows, labels, _columns(tuple(header)).view())


def _with_dates(frame: pd.DataFrame, zones: Mapping[str, str]) -> pd.DataFrame:
    """UTC is also the zone of dates that name none, so those get none."""
    for name in zones.keys() & frame.keys():
        has_offsets = " " in frame[name].iloc[0] and zones[name] != UTC
        dates = pd.to_datetime(frame[name], utc=has_offsets).dt
        if has_offsets:
            frame[name] = dates.tz_convert(zones[name])
        else:
            frame[name] = dates.tz_localize(None if zones[name] == UTC else zones[name], nonexistent="shift_forward")
    return frame


@functools.lru_cache(16)
def _columns(header: tuple[str, ...]) -> pd.Index:
    """Making these takes as long as all the rest of a frame of one row."""
    return pd.Index(header)


def _records_of(answers: Answers) -> np.ndarray:
    """For each row, its record's place in the input."""
    if PART not in answers.header:
        # The cells of a wide table's row all have its number.
        return np.array([row[0] - 1 for row in answers.rows])
    column = answers.header.index(PART)
    return np.cumsum([row[column] in (1, None) for row in answers.rows]) - 1
