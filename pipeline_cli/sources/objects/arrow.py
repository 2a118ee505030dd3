"""Makes a table in memory of Arrow arrays and pandas columns, with the types that a Parquet file would give them."""

from __future__ import annotations

import secrets
import zoneinfo
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from pipeline_cli.core.diagnostics import Diagnostic, refusal
from pipeline_cli.io.store.entries import Draft
from pipeline_cli.io.tables.assembly import Chunk, assemble, assembled_table
from pipeline_cli.io.tables.cells import CellKind, Cells
from pipeline_cli.io.tables.columns import Dense
from pipeline_cli.io.tables.table import Table
from pipeline_cli.io.tables.values import UnfitValue
from pipeline_cli.sources.objects.values import DATE_WITH_GAPS, date_field
from pipeline_cli.sources.parquet.arrow_cells import arrow_cells, decoded, flattened

if TYPE_CHECKING:
    import pandas as pd

# Rows converted at once, which bounds the Python objects that a column of lists needs.
_CHUNK_ROWS = 2**16
# What pyarrow raises for values that are not of one type.
ARROW_ERRORS = (pa.ArrowException, TypeError, OverflowError)


def series_to_arrow(values: pd.Series) -> pa.Array:
    """With NaN as null, and categories as their values. Raises one of ARROW_ERRORS."""
    import pandas as pd

    if isinstance(values.dtype, pd.CategoricalDtype) and values.cat.categories.dtype == object:
        values = values.astype(object)
    if isinstance(values.dtype, pd.SparseDtype):
        values = values.sparse.to_dense()
    array = pa.array(values, from_pandas=True)
    array = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
    return decoded(array) if pa.types.is_dictionary(array.type) else array


def table_of_arrow(arrays: Mapping[str, pa.Array | pa.ChunkedArray], length: int, name: str) -> Table:
    """Dates are text, as they are in a Parquet file until they are declared. Messages call the table `name`."""

    def read(kinds: Mapping[str, CellKind]) -> Iterator[Chunk]:
        for start in range(0, length, _CHUNK_ROWS):
            rows = np.arange(start, min(start + _CHUNK_ROWS, length)) + 1
            pieces = {key: _in_one_piece(array.slice(start, _CHUNK_ROWS)) for key, array in arrays.items()}
            columns = {key: _cells(key, it, kinds.get(key, CellKind()), name, rows) for key, it in flattened(pieces)}
            yield Chunk(0, rows, columns)

    draft = Draft()
    return assembled_table(draft.commit(assemble([name], read, draft)), [name], secrets.token_hex(16))


def _in_one_piece(array: pa.Array | pa.ChunkedArray) -> pa.Array:
    array = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
    is_struct = isinstance(array, pa.ExtensionArray) and pa.types.is_struct(array.storage.type)
    return array.storage if is_struct else array


def _cells(key: str, array: pa.Array, kind: CellKind, name: str, rows: np.ndarray) -> Cells:
    try:
        if isinstance(array, pa.FixedShapeTensorArray) and not array.null_count:
            return Cells.of_numbers(values := array.to_numpy_ndarray(), dtype=values.dtype.name)
        return arrow_cells(array, kind.field.is_text)
    except UnfitValue as unfit:
        raise refusal("bad-value", f"'{key}' {unfit}", name, int(rows[unfit.row])) from None
    except (pa.ArrowException, ValueError, OverflowError) as error:
        raise refusal("bad-value", f"the column '{key}' cannot be read: {error}", name) from None


def table_with_dates(
    arrays: Mapping[str, pa.Array | pa.ChunkedArray], length: int, name: str, as_text: list[str]
) -> Table:
    """As `table_of_arrow`, but a column of dates stays one, unless it is to be read `as_text`."""
    is_date = {key: pa.types.is_timestamp(it.type) or pa.types.is_date(it.type) for key, it in arrays.items()}
    dates = {key: array for key, array in arrays.items() if is_date[key] and key not in as_text}
    table = table_of_arrow({key: pa.nulls(length) if key in dates else it for key, it in arrays.items()}, length, name)
    notes = []
    for key, array in dates.items():
        times = _in_one_piece(array).to_numpy(zero_copy_only=False)
        seconds, zone = times.astype("datetime64[s]"), getattr(array.type, "tz", None)
        if (seconds < times).any():
            message = f"'{key}' loses its fractions of a second, since a date is whole seconds"
            notes.append(Diagnostic("date-column", message, name, severity="note"))
        if array.null_count:
            hint = (
                f"Fill them, or give the source's `columns` {{'{key}': {{'dtype': 'date', 'default': '2024-01-31'}}}}."
            )
            message = f"some dates of '{key}' are missing, so it is seconds or NaN, and has no parts such as weekday()"
            notes.append(Diagnostic("date-column", message, name, hint=hint, severity="note"))
            table = table.plus(
                key, DATE_WITH_GAPS, Dense(np.where(np.isnat(seconds), np.nan, seconds.astype(np.int64)))
            )
            continue
        if zone and not _is_named_zone(zone):
            notes.append(
                Diagnostic(
                    "date-column", f"'{key}' has UTC's calendar, since {zone} names no zone", name, severity="note"
                )
            )
            zone = None
        table = table.plus(key, date_field(zone), Dense(seconds.astype(np.int64)))
    return replace(table, remarks=notes)


def _is_named_zone(zone: str) -> bool:
    try:
        zoneinfo.ZoneInfo(zone)
    except (KeyError, ValueError, OSError):
        return False
    return True
