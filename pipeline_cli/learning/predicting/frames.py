"""Reads a pandas DataFrame as a run's new data, in memory, with the types that a Parquet file of it would have."""

from __future__ import annotations

import numbers
import os
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from pipeline_cli.core.diagnostics import refusal
from pipeline_cli.core.fields import Field
from pipeline_cli.core.kinds import DATE, PATH
from pipeline_cli.io.locations.addresses import absolute
from pipeline_cli.io.tables.columns import Dense
from pipeline_cli.io.tables.table import Table
from pipeline_cli.learning.predicting.codes import Codes
from pipeline_cli.learning.runs.trained import TrainedRun
from pipeline_cli.sources.base import ReadContext
from pipeline_cli.sources.objects.arrow import ARROW_ERRORS, series_to_arrow, table_of_arrow
from pipeline_cli.sources.reading.dates import with_dates
from pipeline_cli.sources.reading.declared import DeclaredColumn

# What messages call it, in the place of a file's name.
FRAME = "DataFrame"


def read_frame(run: TrainedRun, frame: pd.DataFrame, keep: Collection[str], context: ReadContext) -> Table:
    """With the run's fields and those to keep. Raises PipeError."""
    arrays: dict[str, pa.Array] = {}
    unread: list[str] = []
    for label, values in frame.items():
        if (name := str(label)) in run.source_fields or name in keep:
            try:
                arrays[name] = _as_arrow(run, name, values)
            except ARROW_ERRORS as error:
                raise refusal("bad-value", f"the column '{name}' is not of one type: {error}", FRAME) from None
        else:
            # It is not read, but a message about a missing field can suggest its name.
            unread.append(name)

    table = table_of_arrow(arrays, len(frame), FRAME)
    dates = {
        name: DeclaredColumn(dtype="date", timezone=field.zone)
        for name, field in context.expected.items()
        if field.kind == DATE and name in table.fields
    }
    for name in unread:
        table = table.plus(name, Field("float32"), Dense(np.broadcast_to(np.float32("nan"), len(frame))))
    return with_dates(table, dates, context)


def _as_arrow(run: TrainedRun, name: str, values: pd.Series) -> pa.Array:
    field = run.source_fields.get(name)
    if isinstance(values.dtype, pd.CategoricalDtype) and values.cat.categories.dtype == object:
        values = values.astype(object)
    if isinstance(values.dtype, pd.PeriodDtype):
        values = values.dt.to_timestamp() if field and field.kind == DATE else values.map(str, na_action="ignore")
    if field and field.kind == PATH:
        values = values.map(lambda path: absolute(os.fspath(path)), na_action="ignore")
    elif values.dtype == object and all(isinstance(value, np.ndarray) for value in values):
        values = values.map(np.ndarray.tolist)
    elif field and not field.shape and pd.api.types.infer_dtype(values) in ("mixed", "mixed-integer"):
        # Numbers among text, as pandas reads a workbook's column of codes.
        spell = Codes(run, name).of_number if field.is_text else str
        cells = (_spelled(cell, spell, row) for row, cell in enumerate(values, 1))
        values = pd.Series(list(cells), dtype=object)
    array = series_to_arrow(values)
    is_text = pa.types.is_string(array.type) or pa.types.is_large_string(array.type)
    if field and field.is_text and array.null_count and (is_text or array.null_count == len(array)):
        return (array if is_text else pa.nulls(len(array), pa.string())).fill_null(Codes(run, name).gap)
    return array


def _spelled(cell: Any, spell: Callable[[Any], str], row: int) -> Any:
    if isinstance(cell, bool) or not isinstance(cell, numbers.Real) or cell != cell:
        return cell
    try:
        return spell(cell)
    except ValueError as error:
        raise refusal("bad-value", str(error), FRAME, row, hint="Give the column as text.") from None
