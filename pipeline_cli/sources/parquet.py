from __future__ import annotations

import itertools
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal
from urllib.parse import unquote

import numpy as np

from pipeline_cli.diagnostics import alternatives, listing, refusal
from pipeline_cli.options import Names, option
from pipeline_cli.sources.base import Reading
from pipeline_cli.sources.paths import open_bytes
from pipeline_cli.sources.table_files import TableSource
from pipeline_cli.tables.assembly import Chunk
from pipeline_cli.tables.cells import Cells, Kind
from pipeline_cli.tables.table import Table
from pipeline_cli.tables.values import UnfitValue, cells_of

_CHUNK_BYTES = 2**25


class Parquet(TableSource):
    """Parquet files, with one field per column. A struct's member is named `outer.inner`.

    Dates are text, durations are seconds, and a folder named `year=2024` gives a field.
    """

    suffixes = (".parquet", ".pq")

    type: Literal["parquet"]
    fields: Names | None = option("The columns to read. By default, all of them.", None, min_length=1)

    def _read_files(self, files: list[str], reading: Reading) -> tuple[Table, Sequence[int]]:
        import pyarrow as pa
        import pyarrow.parquet

        first: list[str] = []

        def read_file(number: int, kinds: Mapping[str, Kind]) -> Iterator[Chunk]:
            file, row = files[number], 1
            try:
                with open_bytes(file) as stream:
                    parquet = pa.parquet.ParquetFile(stream)
                    names = self._names(parquet.schema_arrow.names, reading, file)
                    first[:] = first or names
                    if differing := sorted(set(first) ^ set(names)):
                        raise refusal("column-mismatch", f"not all files have the columns {listing(differing)}", file)
                    for batch in parquet.iter_batches(_rows_per_chunk(parquet.metadata), columns=names):
                        columns = _columns(_with_partitions(pa.table(batch), file), kinds, file, row)
                        yield Chunk(number, np.arange(row, row + len(batch)), columns)
                        row += len(batch)
            except pa.ArrowException as error:
                raise refusal("unreadable-file", f"the file cannot be read as Parquet: {error}", file) from None

        return self._assemble(files, reading, read_file)

    def _names(self, present: list[str], reading: Reading, file: str) -> list[str]:
        if repeated := [name for name in present if present.count(name) > 1]:
            raise refusal("column-mismatch", f"two columns are named '{repeated[0]}'", file)
        for name in self.fields or ():
            if name not in [*present, *_partitions(file)] and not reading.expected:
                raise refusal("unknown-field", f"no column '{name}'", file, hint=alternatives(name, present, "columns"))
        # pandas saves its row labels under such names.
        return [name for name in self.fields or present if name in present and not name.startswith("__index_level_")]


def _partitions(file: str) -> dict[str, str | int | None]:
    """The columns that Spark and pandas keep in folder names such as year=2024."""
    found: dict[str, str | int | None] = {}
    for folder in itertools.takewhile(lambda folder: "=" in folder.name[1:], Path(file).parents):
        name, _, value = unquote(folder.name).partition("=")
        is_whole = re.fullmatch(r"0|-?[1-9][0-9]{0,17}", value)
        found[name] = None if value == "__HIVE_DEFAULT_PARTITION__" else int(value) if is_whole else value
    return found


def _with_partitions(table: Any, file: str) -> Any:
    import pyarrow as pa

    for name, value in _partitions(file).items():
        table = table if name in table.column_names else table.append_column(name, pa.repeat(value, len(table)))
    return table


def _rows_per_chunk(metadata: Any) -> int:
    size = sum(metadata.row_group(group).total_byte_size for group in range(metadata.num_row_groups))
    return int(np.clip(_CHUNK_BYTES * metadata.num_rows // max(size, 1), 1, 2**16))


def _columns(table: Any, kinds: Mapping[str, Kind], file: str, row: int) -> dict[str, Cells]:
    import pyarrow as pa

    while any(pa.types.is_struct(column.type) for column in table.columns):
        table = table.flatten()
    columns = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        try:
            columns[name] = _cells(column.combine_chunks(), name in kinds and kinds[name].field.is_text)
        except UnfitValue as unfit:
            raise refusal("bad-value", f"'{name}' {unfit}", file, row + unfit.row) from None
    return columns


def _cells(array: Any, as_text: bool) -> Cells:
    import pyarrow as pa

    from pipeline_cli.tables.arrow import to_numpy, to_text

    kind = pa.types
    if isinstance(array, pa.ExtensionArray):
        array = array.storage
    if kind.is_dictionary(array.type):
        array = array.dictionary_decode()
    if kind.is_null(array.type):
        return Cells.absent(len(array))
    if kind.is_nested(array.type):
        return _nested(array, as_text)
    if kind.is_decimal(array.type) and not array.type.scale:
        return cells_of([None if value is None else int(value) for value in array.to_pylist()], as_text=as_text)
    if kind.is_decimal(array.type) and not as_text:
        array = array.cast(pa.float64())
    if kind.is_duration(array.type):
        array = pa.array(array.to_numpy(zero_copy_only=False) / np.timedelta64(1, "s"))
    if (kind.is_integer(array.type) or kind.is_floating(array.type) or kind.is_boolean(array.type)) and not as_text:
        values = to_numpy(array.fill_null(pa.scalar(0).cast(array.type)) if array.null_count else array)
        return Cells.of_numbers(values, to_numpy(array.is_null()), values.dtype.name)
    is_bytes = "binary" in str(array.type)
    encoded = array.cast(pa.large_binary() if is_bytes else pa.large_string()).fill_null("").dictionary_encode()
    return Cells(to_text(to_numpy(encoded.indices), encoded.dictionary), Kind("bytes" if is_bytes else "text"))


def _nested(array: Any, as_text: bool) -> Cells:
    import pyarrow as pa

    leaf = array.type
    while hasattr(leaf, "value_type") and not pa.types.is_map(leaf):
        leaf = leaf.value_type
    if pa.types.is_nested(leaf):
        # No tensor can hold a map or a list of structs, so it becomes JSON for a function to read.
        return cells_of([json.dumps(value, ensure_ascii=False, default=str) for value in array.to_pylist()])
    is_number = pa.types.is_integer(leaf) or pa.types.is_floating(leaf)
    dtype = np.dtype(leaf.to_pandas_dtype()).name if is_number else None
    if is_number and not as_text and leaf == array.type.value_type and not array.null_count:
        lengths, flat = array.value_lengths().to_numpy(), array.flatten()
        if lengths.min() == lengths.max() > 0 and not flat.null_count:
            return Cells.of_numbers(flat.to_numpy().reshape(len(array), -1), dtype=dtype)
    cells = cells_of(array.to_pylist(), as_text=as_text)
    # Gaps turn a list of integers into floats.
    keeps_type = is_number and (cells.kind.base == "float") == pa.types.is_floating(leaf)
    return replace(cells, kind=replace(cells.kind, dtype=dtype)) if keeps_type else cells
