"""Replaces class numbers by the names that a data set's own description gives them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from pipeline_cli.core.diagnostics import PipeError, SpecError
from pipeline_cli.core.fields import UNLABELLED, Field
from pipeline_cli.io.store.fingerprints import digest
from pipeline_cli.io.tables.columns import Dense, Text, objects, to_bytes
from pipeline_cli.io.tables.table import Table
from pipeline_cli.io.tables.tensors import parse, serialize


def with_class_names(table: Table, classes: Mapping[str, Sequence[str]]) -> Table:
    for name, names in classes.items():
        if name in table.fields and table.fields[name].dtype != "string":
            column = _named(table, name, [*map(to_bytes, names), b""])
            table = table.plus(name, Field("string", table.fields[name].shape), column)
    return replace(table, key=digest(table.key, classes))


def no_class_names() -> SpecError:
    return SpecError("invalid-value", "the data's description names no classes", "Remove this.", ("class_names",))


def _named(table: Table, name: str, words: list[bytes]) -> Text:
    """The last of the words is for a record with no label."""

    def codes(values: np.ndarray, position: int | None = None) -> np.ndarray:
        numbers = np.nan_to_num(values, nan=UNLABELLED).astype(np.int64)
        wrong = np.argwhere((numbers < UNLABELLED) | (numbers >= len(words) - 1))
        if len(wrong):
            message = f"'{name}' is {numbers[tuple(wrong[0])]}, but only {len(words) - 1} classes are named"
            raise PipeError(table.fault(int(wrong[0, 0]) if position is None else position, "bad-value", message))
        return numbers % len(words)

    column = table.columns[name]
    if isinstance(column, Dense):
        return Text.coded(codes(column.whole()), words)
    rows, named = table.all_values(name), objects(words)
    return Text.of(serialize(named[codes(parse(row), position)]) for position, row in enumerate(rows))
