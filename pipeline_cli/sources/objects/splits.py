"""Joins the tables of several splits into one, where their fields agree."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from pipeline_cli.core.diagnostics import refusal
from pipeline_cli.core.fields import Field, common_shape
from pipeline_cli.core.kinds import DATE, VALUE
from pipeline_cli.core.wording import listing
from pipeline_cli.io.tables.columns import Column, Dense, Text, join
from pipeline_cli.io.tables.table import Origins, Table
from pipeline_cli.io.tables.tensors import parse, serialize
from pipeline_cli.sources.objects.values import DATE_WITH_GAPS


def positions_by_split(sizes: Mapping[str, int]) -> dict[str, np.ndarray]:
    bounds = itertools.pairwise(itertools.accumulate(sizes.values(), initial=0))
    return {split: np.arange(*pair) for split, pair in zip(sizes, bounds, strict=True)}


def common_fields(tables: Mapping[str, Table]) -> dict[str, Field]:
    """The fields that hold the records of all these tables, which are by name. Raises PipeError if there are none."""
    (first_name, first), *others = [pair for pair in tables.items() if pair[1].length]
    for name, table in others:
        for (has, more), (lacks, fewer) in itertools.permutations([(first_name, first), (name, table)]):
            if extra := [f"'{key}'" for key in more.fields if key not in fewer.fields]:
                raise refusal("column-mismatch", f"{has} has {listing(extra)}, but {lacks} does not", name)
    fields = {}
    for key in first.fields:
        holders = [(name, table) for name, table in [(first_name, first), *others] if not _is_blank(table, key)]
        (known_name, known), *rest = holders or [(first_name, first)]
        field = known.fields[key]
        for name, table in rest:
            if (wider := _widened(field, table.fields[key])) is None:
                message = (
                    f"'{key}' is {_described(table.fields[key])} in {name}, but {_described(field)} in {known_name}"
                )
                raise refusal("column-mismatch", message, name)
            field = wider
        if len(holders) <= len(others) and not (field.is_text or field.is_float):
            field = replace(field, dtype="float64")
        fields[key] = DATE_WITH_GAPS if field.kind == DATE and field.is_float else field
    return fields


def _is_blank(table: Table, key: str) -> bool:
    """Whether all its values are missing, and so tell no type."""
    field = table.fields[key]
    return field.is_float and not field.shape and bool(np.isnan(table.all_values(key)).all())


def _described(field: Field) -> str:
    return str(field) if field.kind == VALUE else f"{field} ({field.kind.noun})"


def _widened(one: Field, other: Field) -> Field | None:
    first, second = one.shape or (), other.shape or ()
    is_alike = one.dtype == other.dtype or not {one.dtype, other.dtype} & {"string", "bool"}
    if not is_alike or one.kind != other.kind or len(first) != len(second):
        return None
    dtype = one.dtype if one.is_text else np.result_type(str(one.dtype), str(other.dtype)).name
    shape = common_shape(first, second)
    return replace(one, dtype=dtype, shape=shape, is_category=one.is_category or other.is_category)


def joined(splits: Mapping[str, Table], names: list[str]) -> Table:
    """The splits' tables end to end. `names` are what messages call them."""
    tables = list(splits.values())
    fields = common_fields(dict(zip(names, tables, strict=True)))
    columns = {
        key: join([_column_as(table, key, field) for table in tables if table.length], field.dtype)
        for key, field in fields.items()
    }
    sizes = {split: table.length for split, table in splits.items()}
    lines = np.concatenate([table.origins.rows() for table in tables if table.origins])
    return Table(
        fields,
        columns,
        sum(sizes.values()),
        "",
        Origins(names, list(sizes.values()), lines),
        positions_by_split(sizes),
        faults=[fault for table in tables for fault in table.faults],
        remarks=[remark for table in tables for remark in table.remarks],
    )


def _column_as(table: Table, key: str, field: Field) -> Column:
    own = table.fields[key]
    if _is_blank(table, key):
        if not field.is_static:
            return Text.of([serialize(field.placeholder()[:0])] * table.length)
        blank = np.full(
            (table.length, *field.sizes), 0 if field.is_text else np.nan, np.int64 if field.is_text else field.dtype
        )
        return Text.coded(blank, [b""]) if field.is_text else Dense(blank)
    if field.is_static or (not own.is_static and own.dtype == field.dtype):
        return table.columns[key]
    rows = table.all_values(key) if own.is_static else map(parse, table.all_values(key))
    return Text.of(serialize(row.astype(field.array_type)) for row in rows)
