"""Makes a table of a program's columns: a DataFrame, an Arrow table, or a dict of arrays and lists."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Mapping, Sized
from dataclasses import replace
from typing import Any, TypeAlias, get_args

import numpy as np
import pyarrow as pa

from pipeline_cli.core.diagnostics import refusal
from pipeline_cli.core.fields import DType, Field
from pipeline_cli.core.wording import quoted
from pipeline_cli.io.tables.columns import Dense, Text, at_rows
from pipeline_cli.io.tables.table import Origins, Table
from pipeline_cli.sources.base import ReadContext
from pipeline_cli.sources.objects.arrow import ARROW_ERRORS, series_to_arrow, table_with_dates
from pipeline_cli.sources.objects.tables import table_of_records
from pipeline_cli.sources.objects.values import as_array, field_name

# A larger array with several values in each row is read where it lies. Any other is copied.
_LARGEST_COPIED_BYTES = 2**20

# A column as one of three readers takes it: NumPy's numbers or text, Arrow's values, or Python's.
_Values: TypeAlias = np.ndarray | pa.Array | pa.ChunkedArray | list[Any]


class Borrowed(Dense):
    """A column that lies in the program's own array, which may change at any time."""


def has_columns(data: Any) -> bool:
    """Whether it is a table that is given by column, and not record by record."""
    if isinstance(data, np.ndarray):
        return bool(data.dtype.names)
    speaks_arrow = hasattr(data, "__arrow_c_stream__") and not (getattr(data, "ndim", 2) == 1 or hasattr(data, "dtype"))
    return (
        isinstance(data, Mapping)
        or _is_pandas(data, "DataFrame")
        or (speaks_arrow and not isinstance(data, pa.ChunkedArray))
    )


def table_of_columns(data: Any, name: str, context: ReadContext, dates_as_text: list[str]) -> Table:
    """Raises PipeError. Rows that do not fit their columns are its faults."""
    columns: dict[str, _Values] = {}
    categories = set()
    for key, values in named_columns(data, name):
        if key in columns:
            raise refusal("column-mismatch", f"two columns are named '{key}'", name, hint="Rename one, or drop it.")
        columns[key] = _readable(key, values, name)
        if _is_categorical(values) or _is_categorical(columns[key]):
            categories.add(key)
    first = next(iter(columns), "")
    length = len(columns.get(first, ()))
    for key, values in columns.items():
        if len(values) != length:
            raise refusal("length-mismatch", f"'{key}' has {len(values):,} values, but '{first}' has {length:,}", name)
    lists = {key: values for key, values in columns.items() if isinstance(values, list)}
    arrow = {key: it for key, it in columns.items() if isinstance(it, pa.Array | pa.ChunkedArray)}
    table = (
        table_with_dates(arrow, length, name, dates_as_text)
        if arrow
        else Table({}, {}, length, "", Origins([name], [length]))
    )
    for key, values in columns.items():
        if isinstance(values, np.ndarray):
            table = _plus_array(table, key, values)
    if lists:
        listed = table_of_records(list(zip(*lists.values(), strict=True)), name, context, list(lists))
        assert listed.origins is not None
        kept = listed.origins.rows() - 1
        others = {key: at_rows(it, kept) if listed.faults else it for key, it in table.columns.items()}
        fields, remarks = {**table.fields, **listed.fields}, [*table.remarks, *listed.remarks]
        table = replace(listed, fields=fields, columns={**others, **listed.columns}, remarks=remarks)
    # A nested key, named `outer.inner`, takes the place of its column.
    places = {key: place for place, key in enumerate(columns)}
    in_order = sorted(table.fields, key=lambda key: places.get(key, places.get(key.partition(".")[0], len(places))))
    fields = {key: table.fields[key] for key in in_order}
    for key in categories & fields.keys():
        fields[key] = replace(fields[key], is_category=not fields[key].is_text)
    return replace(table, fields=fields)


def _is_categorical(values: Any) -> bool:
    arrow_type = getattr(values, "type", None) if isinstance(values, pa.Array | pa.ChunkedArray) else None
    dtype = getattr(values, "dtype", None)
    return _is_pandas(dtype, "CategoricalDtype") or isinstance(
        getattr(dtype, "pyarrow_dtype", arrow_type), pa.DictionaryType
    )


def _is_pandas(value: Any, class_name: str) -> bool:
    return "pandas" in sys.modules and isinstance(value, getattr(sys.modules["pandas"], class_name))


def named_columns(data: Any, name: str) -> Iterator[tuple[str, Any]]:
    """Those of anything that `has_columns`, each under its field's name."""
    pairs: Iterable[tuple[Any, Any]]
    if isinstance(data, np.ndarray):
        pairs = ((key, data[key]) for key in data.dtype.names or ())
    elif isinstance(data, Mapping):
        pairs = data.items()
    elif _is_pandas(data, "DataFrame"):
        # An index with a name is data, as it is in a Parquet file. One without only labels the rows.
        levels = [(key, level) for level, key in enumerate(data.index.names) if key is not None and key not in data]
        pairs = [*data.items(), *((key, data.index.get_level_values(level).to_series()) for key, level in levels)]
    else:
        try:
            table = data if isinstance(data, pa.Table) else pa.table(data)
        except ARROW_ERRORS as error:
            raise refusal("bad-value", f"this cannot be read as an Arrow table: {error}", name) from None
        pairs = (
            pair
            for pair in zip(table.column_names, table.columns, strict=True)
            if not pair[0].startswith("__index_level_")
        )
    for label, values in pairs:
        key = field_name(label)
        if isinstance(values, Mapping):
            yield from ((f"{key}.{inner}", column) for inner, column in named_columns(values, name))
        else:
            yield key, values


def _readable(key: str, values: Any, name: str) -> _Values:
    if _is_pandas(values, "Series"):
        return _of_series(values)
    if _is_pandas(values, "Categorical"):
        return _of_series(sys.modules["pandas"].Series(values))
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if hasattr(values, "__arrow_c_stream__") and not has_columns(values):
        return pa.chunked_array(values)
    if hasattr(values, "__array__") and (array := as_array(values)).ndim:
        if array.dtype.kind in "mM" and array.ndim == 1:
            return pa.array(array.astype(np.promote_types(array.dtype, f"{array.dtype.kind}8[s]")))
        if array.dtype.kind in "SU" or array.dtype.name in get_args(DType):
            return array
        if array.dtype.kind not in "OT":
            raise refusal("bad-value", f"'{key}' is {array.dtype}, which is neither numbers nor text", name)
        return list(array)
    if isinstance(values, str | bytes | set) or not isinstance(values, Sized) or hasattr(values, "__array__"):
        message = f"'{key}' should be an array or a list with a value for each record; got {quoted(values)}"
        raise refusal("bad-value", message, name, hint="A single record goes in a list, as in data=[record].")
    return list(values)  # type: ignore[call-overload]


def _of_series(values: Any) -> _Values:
    if _is_pandas(values.dtype, "PeriodDtype"):
        values = values.dt.to_timestamp()
    # Arrow would make two numbers of each of `cut`'s bins.
    if _is_pandas(getattr(values.dtype, "categories", None), "IntervalIndex"):
        values = values.cat.rename_categories(str)
    # Arrow would take arrays apart into Python's numbers.
    if not (values.dtype == object and any(hasattr(cell, "__array__") for cell in values.dropna().head(1))):
        try:
            return series_to_arrow(values)
        except ARROW_ERRORS:
            pass
    return list(values)


def _plus_array(table: Table, key: str, array: np.ndarray) -> Table:
    if array.dtype.kind in "SU":
        return table.plus(key, Field("string", array.shape[1:]), Text.of(array.ravel().tolist(), array.shape))
    is_large = array.ndim > 1 and array.nbytes > _LARGEST_COPIED_BYTES
    return table.plus(
        key, Field(array.dtype.name, array.shape[1:]), Borrowed(array) if is_large else Dense(array.copy())
    )
