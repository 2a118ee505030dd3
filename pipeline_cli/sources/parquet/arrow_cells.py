"""Turns the Arrow arrays of a Parquet file into the cells of a table's columns."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa

from pipeline_cli.io.tables.arrow import filled, strings_to_arrow, to_numpy, to_text
from pipeline_cli.io.tables.cells import CellKind, Cells
from pipeline_cli.io.tables.values import cells_of


def arrow_cells(array: pa.Array, as_text: bool) -> Cells:
    if isinstance(array, pa.ExtensionArray):
        array = array.storage
    if pa.types.is_dictionary(array.type):
        array = decoded(array)
    if pa.types.is_null(array.type):
        return Cells.absent(len(array))
    if pa.types.is_nested(array.type):
        return _nested(array, as_text)
    if pa.types.is_decimal(array.type) and not array.type.scale:
        return cells_of([None if value is None else int(value) for value in array.to_pylist()], as_text=as_text)
    if pa.types.is_decimal(array.type) and not as_text:
        array = array.cast(pa.float64())
    if pa.types.is_duration(array.type):
        array = pa.array(array.to_numpy(zero_copy_only=False) / np.timedelta64(1, "s"))
    is_number = pa.types.is_integer(array.type) or pa.types.is_floating(array.type)
    if (is_number or pa.types.is_boolean(array.type)) and not as_text:
        values = filled(array)
        return Cells.of_numbers(values, to_numpy(array.is_null()), values.dtype.name)
    is_bytes = "binary" in str(array.type)
    wide = pa.large_binary() if is_bytes else pa.large_string()
    encoded = array.cast(wide).fill_null(strings_to_arrow([""]).cast(wide)[0]).dictionary_encode()
    return Cells(to_text(to_numpy(encoded.indices), encoded.dictionary), CellKind("bytes" if is_bytes else "text"))


def decoded(array: pa.DictionaryArray) -> pa.Array:
    words = array.dictionary
    # Arrow cannot take from the views that Polars gives.
    return (words.cast(pa.large_string()) if pa.types.is_string_view(words.type) else words).take(array.indices)


def flattened(arrays: Mapping[str, pa.Array], prefix: str = "") -> Iterator[tuple[str, pa.Array]]:
    """With each member of a struct as `outer.inner`."""
    for name, array in arrays.items():
        if pa.types.is_struct(array.type):
            yield from flattened(dict(zip(array.type.names, array.flatten(), strict=True)), f"{prefix}{name}.")
        else:
            yield prefix + name, array


def _nested(array: pa.Array, as_text: bool) -> Cells:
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
