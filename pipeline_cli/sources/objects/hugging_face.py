"""What a Hugging Face data set's Arrow table tells about its records, without reading them."""

from __future__ import annotations

import sys
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from pipeline_cli.core.fields import UNLABELLED, Field
from pipeline_cli.core.kinds import VALUE


def is_dataset(data: Any) -> bool:
    return isinstance(data, getattr(sys.modules.get("datasets"), "Dataset", ()))


def is_plain_dataset(data: Any) -> bool:
    """Whether it is such a data set, and runs none of the user's code. Threads may then share it."""
    dataset = getattr(sys.modules.get("datasets"), "Dataset", None)
    return type(data) is dataset and data.format["type"] != "custom"


def with_columns(data: Any, fields: Collection[str]) -> Any:
    """The data set with only the columns that these fields come from, so that no other is decoded."""
    wanted = [key for key in data.column_names if any(name == key or name.startswith(f"{key}.") for name in fields)]
    return data.select_columns(wanted)


def count_unlabelled(data: Any, name: str) -> int:
    """The records that have no class in this column, or 0 if only reading them can tell."""
    if not is_plain_dataset(data) or name not in data.column_names:
        return 0
    # Unlike `data.data`, this has only the rows that `filter` or `select` has left.
    column = data.select_columns([name]).with_format("arrow")[:].column(name)
    return int(np.sum(column.fill_null(UNLABELLED).to_numpy() == UNLABELLED))


def widened(data: Any, name: str, field: Field) -> Field:
    """The field, with the type, the gaps and the lengths that its whole column has, which a sample may not show."""
    import pyarrow as pa
    import pyarrow.compute as pc

    if name not in data.column_names or field.kind != VALUE:
        return field
    column = data.data.column(name)
    is_list, leaf = hasattr(column.type, "value_type") and not pa.types.is_dictionary(column.type), column.type
    while hasattr(leaf, "value_type"):
        leaf = leaf.value_type
    if is_list:
        lengths = pc.min_max(pc.list_value_length(column))
        if column.null_count or lengths["min"] != lengths["max"] or not field.shape:
            field = replace(field, shape=(None, *(field.shape or ())[1:]))
    has_gaps = column.null_count and not is_list
    if pa.types.is_string(leaf) or pa.types.is_large_string(leaf) or (pa.types.is_boolean(leaf) and has_gaps):
        return replace(field, dtype="string")
    if pa.types.is_integer(leaf) and has_gaps:
        return replace(field, dtype="float64")
    # Python's numbers have lost their width. A format, such as PyTorch's, has chosen its own.
    if data.format["type"] is None and (pa.types.is_floating(leaf) or (pa.types.is_integer(leaf) and field.is_integer)):
        return replace(field, dtype=np.dtype(leaf.to_pandas_dtype()).name)
    return field
