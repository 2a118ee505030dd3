"""The `join` source, which adds to each record the fields of the row with the same key in other tables."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Literal

import numpy as np

from pipeline_cli.core.diagnostics import Diagnostic, PipeError, SpecError, shown_path
from pipeline_cli.core.fields import UNKNOWN, Field, Label, comparable, label_text
from pipeline_cli.core.kinds import DATE
from pipeline_cli.core.options import SPLITS, DistinctNames, Name, SplitName, option
from pipeline_cli.core.wording import alternatives, quoted
from pipeline_cli.io.store.fingerprints import digest
from pipeline_cli.io.tables.columns import Column, Dense, Text, at_rows, to_label
from pipeline_cli.io.tables.table import Table
from pipeline_cli.sources.base import AnySource, ReadContext, Source, check_fault_count, first_faults
from pipeline_cli.sources.combined import Combination

_NO_KEY = -1
# What the row labels that pandas saves are read as.
_ROW_NUMBERS = ("column_1", "Unnamed: 0")


class Join(Combination):
    """The first part's records in their order, each with the fields of the one record that has its key in each other.

    The first part also gives the splits. A record whose key has no match, or is empty, is a bad record, and one with
    two matches is an error. Beside a column of numbers, the text `007` matches 7. If both parts name splits, keys match
    within each.

    New data for a run stands for the first part. If it lacks the fields of another part, that part is read again from
    its own path.
    """

    type: Literal["join"]
    sources: list[AnySource] = option("The main source, and then the tables to look its keys up in.", min_length=2)
    key: DistinctNames | dict[str, Name] = option(
        "The field or fields to match, or a mapping from their names to those in the other parts. "
        "With several other parts, each is matched on those that it has."
    )

    @property
    def keys(self) -> Mapping[str, str]:
        return self.key if isinstance(self.key, dict) else {name: name for name in self.key}

    def named_splits(self) -> tuple[SplitName, ...]:
        return self.sources[0].named_splits()

    def main_parts(self) -> list[Source]:
        return super().main_parts()[: len(self.sources[0].main_parts())]

    def read_table(self, context: ReadContext) -> Table:
        parts = self._parts(context)
        table = self._merged(parts)
        for part in parts:
            if part.faults and not part.length:
                raise first_faults(part)
        for name in self.keys.values():
            if not any(name in part.fields for part in parts[1:]):
                hint = alternatives(name, parts[1].fields, "its fields")
                raise SpecError("unknown-field", f"this part has no key '{name}'", hint, ("sources", 1))
        for number, part in enumerate(parts[1:], 1):
            try:
                table = self.with_part(table, part, context)
            except SpecError as error:
                raise (error if error.at else error.under("sources", number)) from None
        return table

    def with_part(self, table: Table, part: Table, context: ReadContext) -> Table:
        table = _matched(table, part, self._keys_for(table, part), context)
        return replace(table, key=digest(table.key, self.keys, part.key, list(part.fields)))

    def _keys_for(self, table: Table, part: Table) -> dict[str, str]:
        keys = {ours: theirs for ours, theirs in self.keys.items() if theirs in part.fields}
        # A key that the table lacks so far may come with a later part, so it is passed over if another one matches.
        keys = {ours: theirs for ours, theirs in keys.items() if ours in table.fields} or keys
        if not keys:
            raise SpecError("unknown-field", "this part has none of the keys", alternatives("", part.fields, "it has"))
        for ours, theirs in keys.items():
            for name, field in ((ours, _key_field(table, ours)), (theirs, part.fields[theirs])):
                if field.shape:
                    raise SpecError("invalid-value", f"'{name}' is {field}, not a single value", at=("key",))
            if (table.fields[ours].kind == DATE) != (part.fields[theirs].kind == DATE):
                message = f"'{ours}' is a date in only one of the parts"
                raise SpecError("invalid-value", message, "Declare it under `columns` in both.", ("key",))
        return keys


def _key_field(table: Table, name: str) -> Field:
    if name not in table.fields:
        where = shown_path(table.inputs[0]) if table.inputs else "the first part"
        hint = alternatives(name, table.fields, "it has")
        raise SpecError("unknown-field", f"{where} lacks the join's key '{name}'", hint, ("key",))
    return table.fields[name]


def _matched(table: Table, part: Table, keys: Mapping[str, str], context: ReadContext) -> Table:
    ours, theirs = _key_codes(table, part, keys)
    order = np.argsort(theirs, kind="stable")
    first, end = (np.searchsorted(theirs[order], ours, side) for side in ("left", "right"))
    match_counts = np.where(ours == _NO_KEY, 0, end - first)

    def key_text(position: int) -> str:
        return " and ".join(f"{name} {quoted(table.shown(name, position))}" for name in keys)

    doubles = np.flatnonzero(match_counts > 1)
    if len(doubles):
        one, other = order[first[doubles[0]] :][:2].tolist()
        where = part.row_fault(one, "", "").where or f"record {one + 1}"
        message = f"the {key_text(int(doubles[0]))} is also at {where}, so the join has two matches"
        raise PipeError(part.row_fault(other, "duplicate-key", message, "Remove one, or add a field to `key`."))

    def stray(position: int) -> Diagnostic:
        where = shown_path(part.inputs[0]) if part.inputs else "the other part"
        hint = "Add it there, or leave such records out with `on_error: skip`."
        return table.row_fault(position, "unmatched-key", f"the {key_text(position)} has no match in {where}", hint)

    strays = np.flatnonzero(match_counts == 0).tolist()
    check_fault_count(len(strays), table.length, context, map(stray, strays))
    matches = order[first[match_counts > 0]]
    table = table.without({position: stray(position) for position in strays})
    for name, field in part.fields.items():
        if name in keys.values() or (name in _ROW_NUMBERS and name in table.fields):
            continue
        if name in table.fields:
            raise SpecError(
                "invalid-value",
                f"two parts have a field '{name}'",
                "If it is the same in both, add it to `key`. Or else rename its column.",
            )
        table = table.plus(name, field, at_rows(part.columns[name], matches))
    return table


def _key_codes(table: Table, part: Table, keys: Mapping[str, str]) -> list[np.ndarray]:
    """One number for each record of both, equal where all their keys are."""
    columns = [_codes(table.columns[ours], part.columns[theirs]) for ours, theirs in keys.items()]
    if table.splits and part.splits:
        # Each split may number its records from 1.
        columns.append(np.concatenate([_split_numbers(table), _split_numbers(part)]))
    codes = columns[0]
    for more in columns[1:]:
        pairs = np.unique(codes * (more.max(initial=0) + 1) + more, return_inverse=True)[1]
        codes = np.where((codes == _NO_KEY) | (more == _NO_KEY), _NO_KEY, pairs)
    return np.split(codes, [table.length])


def _split_numbers(table: Table) -> np.ndarray:
    numbers = np.zeros(table.length, np.int64)
    for split, rows in (table.splits or {}).items():
        numbers[rows] = SPLITS.index(split)
    return numbers


def _codes(ours: Column, theirs: Column) -> np.ndarray:
    """One number for each value of the two columns end to end, equal where the values are."""
    if isinstance(ours, Dense) and isinstance(theirs, Dense) and ours.dtype == theirs.dtype:
        values = np.concatenate([ours.whole(), theirs.whole()])
        return np.where(values == values, np.unique(values, return_inverse=True)[1], _NO_KEY)
    has_numbers = isinstance(ours, Dense) or isinstance(theirs, Dense)
    seen, parts = {"": _NO_KEY}, []
    for column in (ours, theirs):
        if isinstance(column, Text):
            words, codes = column.words(), column.codes
        else:
            words, codes = np.unique(column.whole(), return_inverse=True)
        spelt = (_spelling(to_label(word), has_numbers) for word in words)
        parts.append(np.array([seen.setdefault(word, len(seen)) for word in spelt], np.int64)[codes])
    return np.concatenate(parts)


def _spelling(value: Label, as_number: bool) -> str:
    """Beside a column of numbers, 007 in a file's name is 7."""
    if isinstance(value, str) and as_number:
        with contextlib.suppress(ValueError):
            value = int(value) if value.lstrip("-").isdecimal() else float(value)
    return str(comparable(label_text(value, UNKNOWN))) if value == value else ""
