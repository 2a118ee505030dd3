"""Takes apart what a program gives to `Run.predict`: into records, or into paths."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sized
from typing import Any

import numpy as np

from pipeline_cli.core.diagnostics import refusal
from pipeline_cli.core.wording import listing
from pipeline_cli.learning.predicting.codes import NUMERAL
from pipeline_cli.learning.predicting.predictor import Predictor
from pipeline_cli.learning.predicting.values import is_path
from pipeline_cli.sources.objects.options import ObjectSource
from pipeline_cli.sources.objects.values import object_type_of


def items_of(data: Any, predictor: Predictor) -> list[Any]:
    """Raises PipeError."""
    if isinstance(data, Mapping):
        return _records_of_columns(data) if _holds_columns(data, predictor) else [data]
    if is_path(data):
        return [data]
    if type(data) is not list:
        from pipeline_cli.sources.objects.columns import has_columns

        if has_columns(data):
            return _records_of_columns(data)
        data = _listed(data)
    source = predictor.spec.document.source
    names = source.names if isinstance(source, ObjectSource) else None
    return [_named(item, names) if isinstance(item, tuple | list) else item for item in data]


def _listed(data: Any) -> list[Any]:
    if not (isinstance(data, bytes) or hasattr(data, "keys")):
        if isinstance(data, Iterable):
            return list(data)
        if isinstance(data, Sized) and hasattr(data, "__getitem__"):
            return [data[index] for index in range(len(data))]
    message = f"the data should be a dict, a list of dicts, a table or paths, and not a {type(data).__name__}"
    hint = 'A file or an array goes in a dict, as in {"path": image}. One row of a DataFrame is `frame.iloc[[0]]`.'
    raise refusal("invalid-value", message, hint=hint)


def _named(item: Any, names: list[str] | None) -> Any:
    keys = getattr(item, "_fields", None) or names
    return dict(zip(keys, item, strict=True)) if keys and len(keys) == len(item) else item


def _holds_columns(data: Mapping[str, Any], predictor: Predictor) -> bool:
    """Whether each of the run's fields in it has one more dimension than a record's value would."""
    fields, files, is_found = predictor.run.source_fields, predictor.planner.files, False
    for name, value in data.items():
        if (field := fields.get(name)) is None or name in predictor.supervision.tag_fields:
            continue
        depth, first = _depth(value)
        is_whole = name in files or bool(field.shape and not field.is_text)
        # A path, bytes or a PIL image stands for a whole array. The numbers of a file may have any depth.
        if is_whole and (isinstance(first, str | bytes) or object_type_of(first)) and not _is_numeral(first):
            is_column = depth > (len(field.shape or ()) if name in files else 0)
        else:
            is_column = name not in files and field.shape is not None and depth > len(field.shape)
        if not is_column:
            return False
        is_found = True
    return is_found


def _is_numeral(value: Any) -> bool:
    return isinstance(value, str) and NUMERAL.fullmatch(value) is not None


def _depth(value: Any) -> tuple[int, Any]:
    """How many lists or dimensions lie around its first single value, and that value."""
    depth = 0
    while isinstance(value, list | tuple | range) or getattr(value, "ndim", None) or hasattr(value, "to_pylist"):
        depth, value = depth + 1, next(iter(value), None)
    return depth, value


def _records_of_columns(data: Any) -> list[dict[str, Any]]:
    from pipeline_cli.sources.objects.columns import named_columns

    columns = {name: _cells(values) for name, values in named_columns(data, "columns") if _depth(values)[0]}
    if len({*map(len, columns.values())}) > 1:
        lengths = listing([f"'{name}' has {len(cells):,}" for name, cells in columns.items()])
        raise refusal("length-mismatch", f"the columns should have as many values each, but {lengths}", "columns")
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _cells(values: Any) -> list[Any]:
    if hasattr(values, "to_pylist"):
        return list(values.to_pylist())
    # Python's own numbers are read many times sooner than NumPy's.
    is_numbers = isinstance(values, np.ndarray) and values.ndim == 1 and values.dtype.kind in "biuf"
    return list(values.tolist() if is_numbers else values)
