"""Turns JSON objects into chunks of typed columns."""

from __future__ import annotations

import dataclasses
import itertools
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from pipeline_cli.core import limits
from pipeline_cli.core.diagnostics import Diagnostic
from pipeline_cli.core.fields import UNKNOWN, Field
from pipeline_cli.core.wording import listing, quoted
from pipeline_cli.io.tables.assembly import Chunk
from pipeline_cli.io.tables.cells import CellKind, Cells, spelling
from pipeline_cli.io.tables.columns import Text
from pipeline_cli.io.tables.markers import MISSING
from pipeline_cli.io.tables.values import UnfitValue, cells_of, spread, unfit_values
from pipeline_cli.sources.base import ReadContext
from pipeline_cli.sources.reading.declared import DeclaredColumn

Record = dict[str, Any]
# With a leading zero, or with more digits than a float holds, it is a code.
_QUOTED_NUMBER = re.compile(
    r"\s*[-+(]?[$€£]?(?!0\d|\d{16})(\d{1,3}(,\d{3})+|\d+|(?=\.\d))(\.\d*)?([eE][-+]?\d+)?[%)]?\s*"
)
# `json.dumps` would make an encoder for each item.
_to_json = json.JSONEncoder(ensure_ascii=False).encode
_DECLARE = "Declare it under `columns`, as float32 for numbers or as string for text."


def flat(record: Record, prefix: str = "") -> Record:
    """With each nested key as `outer.inner`."""
    found: Record = {}
    for key, value in record.items():
        if isinstance(value, dict):
            found |= flat(value, f"{prefix}{key}.")
        elif isinstance(value, list) and any(isinstance(item, dict) for item in value):
            # No tensor can hold a list of objects, so it stays JSON for a function to read.
            found[prefix + key] = list(map(_to_json, value))
        else:
            found[prefix + key] = value
    return found


def is_wanted_record(value: Record, expected: Mapping[str, Field]) -> bool:
    """Whether an object is by itself a record with the fields that a run needs."""
    record = flat(value) if expected else {}
    return bool(record) and all(
        name in record and _depth(record[name]) == len(field.shape or ()) for name, field in expected.items()
    )


def _depth(value: Any) -> int:
    if not isinstance(value, list):
        return 0
    return 1 + _depth(value[0]) if value else 1


class ExcessKeys(Exception):
    """Ends a pass with nothing stored, so that the keys of all files can be counted first."""


@dataclass
class _SeenTypes:
    """What tells whether a text column was meant as numbers."""

    has_numbers: bool = False
    has_words: bool = False
    # Each is a value with its file and line.
    first_text: tuple[str, str, int] | None = None
    first_quoted: tuple[str, str, int] | None = None


@dataclass
class JsonTabulator:
    """Makes chunks of records, and keeps what one pass over the files has seen of their keys."""

    declared: Mapping[str, DeclaredColumn]
    reading: ReadContext
    kinds: Mapping[str, CellKind]
    # The keys that get no column, or None before all keys have been counted.
    left_out: frozenset[str] | None = None
    only_counts: bool = False
    # Columns that a file declares to be text.
    known_text: set[str] = dataclasses.field(default_factory=set)
    # How many records have each key.
    key_counts: Counter[str] = dataclasses.field(default_factory=Counter)
    # Arrow's schema of the lines so far, once there is one.
    arrow_schema: Any = None
    _records: int = 0
    _seen_types: dict[str, _SeenTypes] = dataclasses.field(default_factory=lambda: defaultdict(_SeenTypes))

    def chunk(self, number: int, file: str, parsed: Mapping[int, Record | Diagnostic]) -> Chunk:
        """`parsed` holds flat records by their line or number."""
        faults = [record for record in parsed.values() if isinstance(record, Diagnostic)]
        records = {line: record for line, record in parsed.items() if isinstance(record, dict)}
        if unwanted := self.left_out:
            records = {
                line: {key: value for key, value in record.items() if key not in unwanted}
                for line, record in records.items()
            }
        counts = Counter(itertools.chain.from_iterable(records.values()))
        self.count(counts, len(records))
        if self.only_counts:
            return Chunk.of_diagnostics(number)
        # Records with a value that does not fit are taken out, and the rest are typed again without them.
        while True:
            lines, columns = list(records), {}
            unfit: dict[int, Diagnostic] = {}
            gathered = self._gathered(list(records.values()), counts)
            for name, (rows, values) in gathered.items():
                cells = self.cells(name, values)
                if isinstance(cells, Cells):
                    columns[name] = cells if rows is None else spread(cells, rows, len(lines))
                    continue
                for row, (message, hint) in cells.items():
                    line = lines[row if rows is None else rows[row]]
                    unfit.setdefault(line, Diagnostic("bad-value", message, file, line, hint=hint))
            if not unfit:
                break
            faults += unfit.values()
            records = {line: record for line, record in records.items() if line not in unfit}
            counts = Counter(itertools.chain.from_iterable(records.values()))
        for name, (rows, values) in gathered.items():
            self.note_types(name, values, file, lines if rows is None else [lines[row] for row in rows])
        return Chunk(number, np.array(lines, np.int64), columns, sorted(faults, key=lambda fault: fault.line or 0))

    def warnings(self) -> Iterator[Diagnostic]:
        """One for each column that is text, but looks like numbers."""
        for name, seen in self._seen_types.items():
            if seen.has_numbers and seen.first_text:
                value, file, line = seen.first_text
                message = f"'{name}' holds numbers, but is read as text because of {quoted(value)}"
                hint = f"{_DECLARE} Write a missing number as null."
                yield Diagnostic("mixed-column", message, file, line, hint=hint, severity="warning")
            elif seen.first_quoted and not seen.has_words:
                value, file, line = seen.first_quoted
                message = f"'{name}' is read as text, because its numbers are in quotes, as {quoted(value)} is"
                yield Diagnostic("mixed-column", message, file, line, hint=_DECLARE, severity="warning")

    def count(self, counts: Counter[str], records: int) -> None:
        self.key_counts.update(counts)
        self._records += records
        if self.left_out is None and not self.only_counts and self.excess_keys():
            raise ExcessKeys

    def excess_keys(self) -> list[str]:
        """The rare keys, if there are so many that their columns would cost the square of the file's size."""
        if len(self.key_counts) <= limits.JSON_RARE_KEYS:
            return []
        rare = [key for key, count in self.key_counts.items() if count * limits.JSON_RARITY < self._records]
        return list(filter(self._is_inferred, rare)) if len(rare) > limits.JSON_RARE_KEYS else []

    def _gathered(self, records: list[Record], counts: Counter[str]) -> dict[str, tuple[list[int] | None, list[Any]]]:
        """Each key's values. Those of an uncommon key come with their rows, and end in a None for all other rows."""
        # At prediction, a column that is absent altogether is for the caller to name.
        declared = [
            name
            for name, column in self.declared.items()
            if records and (name in self.key_counts or column.default is not None or not self.reading.expected)
        ]
        uncommon: dict[str, list[int]] = {
            name: [] for name, count in counts.items() if count * 8 < len(records) and self._is_inferred(name)
        }
        if uncommon:
            for row, record in enumerate(records):
                for name in record:
                    if name in uncommon:
                        uncommon[name].append(row)
        gathered: dict[str, tuple[list[int] | None, list[Any]]] = {}
        for name in dict.fromkeys([*counts, *declared]):
            if rows := uncommon.get(name):
                gathered[name] = rows, [*(records[row][name] for row in rows), None]
            else:
                gathered[name] = None, [record.get(name) for record in records]
        return gathered

    def _is_inferred(self, name: str) -> bool:
        return name not in self.declared and name not in self.reading.expected

    def is_text(self, name: str) -> bool:
        """Whether even the column's numbers are text: a step or a run wants that, or earlier records were text."""
        is_wanted = name in self.reading.texts or self.reading.expected.get(name, UNKNOWN).is_text
        return is_wanted or self.kinds.get(name, CellKind()).field.is_text

    def cells(self, name: str, values: list[Any]) -> Cells | dict[int, tuple[str, str | None]]:
        """The cells, or a message and a hint for each row that does not fit."""
        column, expected = self.declared.get(name), self.reading.expected.get(name, UNKNOWN)
        if column and name not in self.reading.optional:
            if column.default is not None:
                values = [column.default if value is None else value for value in values]
            if column.read_as:
                return _as_declared(name, values, column.read_as, column)
        if expected.dtype and not expected.is_text and not expected.shape and str in map(type, values):
            return _as_declared(name, values, expected.dtype, column)
        kind = self.kinds.get(name, CellKind())
        depth = None if kind.base == "empty" else len(kind.shape)
        try:
            cells = cells_of(values, as_text=self.is_text(name))
            if depth is None or cells.kind.base == "empty" or len(cells.kind.shape) == depth:
                return cells
        except UnfitValue:
            pass
        return {row: (f"'{name}' {cause}", None) for row, cause in unfit_values(values, depth).items()}

    def has_seen_words(self, name: str) -> bool:
        return name in self._seen_types and self._seen_types[name].has_words

    def note_types(self, name: str, values: list[Any], file: str, lines: list[int]) -> None:
        """Gathers what `warnings` needs to know of a column."""
        is_declared = name in self.declared and self.declared[name].dtype
        if is_declared or name in (*self.reading.expected, *self.reading.optional, *self.reading.texts):
            return
        seen, types = self._seen_types[name], set(map(type, values))
        seen.has_numbers |= not types.isdisjoint((int, float))
        seen.has_words |= name in self.known_text
        if str not in types:
            return
        for value, line in zip(values, lines, strict=False):
            if isinstance(value, str):
                seen.first_text = seen.first_text or (value, file, line)
                if _QUOTED_NUMBER.fullmatch(value):
                    seen.first_quoted = seen.first_quoted or (value, file, line)
                elif value.strip() not in MISSING:
                    seen.has_words = True
                if seen.has_words:
                    return


def keys_left_out(keys: list[str], file: str) -> Diagnostic:
    message = (
        f"{len(keys):,} keys are each in fewer than 1 of {limits.JSON_RARITY:,} records, and are left out: "
        f"{listing([quoted(key) for key in keys], 3)}"
    )
    hint = 'Name any that you need under `columns`. If they are ids, write them as values, as in {"id": "a17"}.'
    return Diagnostic("rare-keys", message, file, hint=hint, severity="warning")


def _as_declared(
    name: str, values: list[Any], dtype: str, column: DeclaredColumn | None
) -> Cells | dict[int, tuple[str, str | None]]:
    """Reads each value as the same cell of a CSV file would be read."""
    from pipeline_cli.io.tables.arrow import strings_to_arrow
    from pipeline_cli.sources.csv.cell_types import ColumnRule, type_column

    if lists := [row for row, value in enumerate(values) if isinstance(value, list)]:
        return dict.fromkeys(lists, (f"'{name}' holds a list, not a single {dtype}", None))
    if dtype == "string":
        return Cells(Text.of(map(spelling, values)), CellKind("text"))
    words = [value if isinstance(value, str) else spelling(value).decode() for value in values]
    default = column.default if column else None
    rule = ColumnRule(dtype=dtype, default=default, markers=(), decimal=".", thousands=None)
    typed = type_column(strings_to_arrow(words), rule)
    if typed.unfit is None or not typed.unfit.any():
        return typed.cells
    faults: dict[int, tuple[str, str | None]] = {}
    for row in np.flatnonzero(typed.unfit).tolist():
        if words[row].strip():
            message = f"{quoted(values[row])} in '{name}' is not {dtype}"
            faults[row] = message, "Mend the value, or write a missing one as null."
        else:
            message = f"'{name}' is missing here, and {dtype} has no missing value"
            faults[row] = message, "Give the column a `default`, or a float dtype."
    return faults
