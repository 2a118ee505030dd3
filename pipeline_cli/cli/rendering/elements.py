"""Prints the elements of a split as tables, or turns them into JSON."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pipeline_cli.cli.rendering.terminal import console, print_table, say
from pipeline_cli.core.diagnostics import shown_path
from pipeline_cli.core.fields import Field, shape_text
from pipeline_cli.core.kinds import PATH
from pipeline_cli.core.wording import counted, listing
from pipeline_cli.io.tables.dates.zones import date_text
from pipeline_cli.learning.reports.previews import plain_value, records_in, shortened
from pipeline_cli.steps.blocks import Record
from pipeline_cli.steps.flow import Flow

_MOST_VALUES_LISTED = 256  # in JSON; a larger array is summed up
_LONGEST_CELL = 60  # characters, so that several columns fit a terminal
ROWS_PER_BATCH = 4  # enough to see what its records are like


def _array(value: Any) -> np.ndarray:
    return np.asarray(value, object if isinstance(value, bytes) else None)


def _statistics(array: np.ndarray) -> dict[str, Any]:
    if array.dtype == object or not array.size:
        return {}
    with warnings.catch_warnings(action="ignore"):
        return {
            "min": plain_value(np.nanmin(array)),
            "max": plain_value(np.nanmax(array)),
            "mean": float(np.nanmean(array, dtype=np.float64)),
        }


def as_json(value: Any) -> Any:
    array = _array(value)
    if array.size <= _MOST_VALUES_LISTED or (array.ndim == 1 and array.size <= _MOST_VALUES_LISTED * 4):
        return [as_json(item) for item in array] if array.ndim else plain_value(array[()])
    dtype = "string" if array.dtype == object else array.dtype.name
    return {"dtype": dtype, "shape": list(array.shape), **_statistics(array)}


def _type_name(field: Field) -> str:
    return "date" if field.zone else str(field.dtype)


def _cell(value: Any, field: Field) -> str:
    text = date_text(value, field.zone) if field.zone else str(plain_value(value))
    if field.kind == PATH:
        text = shown_path(text)
        return text if len(text) <= _LONGEST_CELL else os.path.join("...", *Path(text).parts[-2:])
    return shortened(text, _LONGEST_CELL)


def _summary(value: Any, field: Field) -> str:
    array = _array(value)
    if not array.ndim:
        return _cell(array[()], field)
    figures = "  ".join(
        f"{name} {figure:.6g}" if name != "mean" else f"mean {figure:.4g}"
        for name, figure in _statistics(array).items()
    )
    if field.zone and array.size:
        return f"{_cell(array.min(), field)} to {_cell(array.max(), field)}"
    if array.dtype == object or (array.ndim == 1 and array.size <= 6):
        return listing([_cell(item, field) for item in array.flat], 1 if field.kind == PATH else 6)
    return figures


def print_elements(elements: Sequence[Record], flow: Flow) -> None:
    fields = flow.schema.fields
    is_table = all(field.shape == () for field in fields.values())
    if is_table and not flow.batch:
        _print_rows(elements, fields)
        return
    for number, element in enumerate(elements, 1):
        say()
        if is_table:
            records = list(records_in([element], len(flow.batch)))
            part = f"the first {ROWS_PER_BATCH} of " if len(records) > ROWS_PER_BATCH else ""
            say(f"batch {number}: {part}{counted(len(records), 'record')}", "bold")
            _print_rows(records[:ROWS_PER_BATCH], fields)
        else:
            shapes = {name: shape_text(np.shape(element[name])) for name in fields}
            rows = [[name, _type_name(it), shapes[name], _summary(element[name], it)] for name, it in fields.items()]
            print_table([f"{'batch' if flow.batch else 'record'} {number}", "dtype", "shape", "values"], rows)


def _print_rows(elements: Sequence[Record], fields: Mapping[str, Field]) -> None:
    rows = [[_type_name(field) for field in fields.values()]]
    rows += [[_cell(element[name], field) for name, field in fields.items()] for element in elements]
    columns = [[name, *(row[number] for row in rows)] for number, name in enumerate(fields)]
    if sum(max(map(len, column)) + 2 for column in columns) <= console().width:
        print_table(list(fields), rows)
        return
    # Too many fields to go across: each record gets a column, and as many as fit share a table.
    widths = [max(len(column[place]) for column in columns) + 2 for place in range(len(rows) + 1)]
    across = max(1, (console().width - sum(widths[:2])) // max(widths[2:], default=1))
    for start in range(0, max(len(elements), 1), across):
        if start:
            say()
        numbers = [str(number + 1) for number in range(len(elements))[start : start + across]]
        print_table(
            ["field", "dtype", *numbers], [[*column[:2], *column[2:][start : start + across]] for column in columns]
        )
