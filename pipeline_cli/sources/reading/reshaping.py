"""The options by which a table is brought into shape as it is read: `combine`, `row_number` and `unpivot`.

They are options of the source, and no steps, because a split may go by the fields that they make.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Self

import numpy as np
from pydantic import model_validator

from pipeline_cli.core.diagnostics import Diagnostic, PipeError, SpecError
from pipeline_cli.core.fields import FLOAT32_WHOLE, UNKNOWN, Field, Schema
from pipeline_cli.core.options import Name, Names, Options, invalid, option
from pipeline_cli.core.wording import alternatives, quoted
from pipeline_cli.io.store.fingerprints import digest
from pipeline_cli.io.tables.cells import spelling
from pipeline_cli.io.tables.columns import Column, Dense, Text, factorize, is_missing
from pipeline_cli.io.tables.markers import MISSING
from pipeline_cli.io.tables.table import Table
from pipeline_cli.sources.base import ReadContext, Source, TextCells, check_fault_count
from pipeline_cli.sources.reading.dates import dates_to_read, with_dates
from pipeline_cli.sources.reading.declared import DeclaredColumn

# A column's place in a template of `combine`: its name, and perhaps a width to fill with zeros.
_PLACE = re.compile(r"\{([^{}]+?)(?::0([1-9]))?\}")
# With no zero in front, so that the number is spelled as its name was.
_WHOLE_NUMBER = re.compile(r"0|[1-9][0-9]{0,17}")
_KEEP_HINT = "If the column is not to become records, list it under `unpivot.keep`."


class Unpivot(Options):
    """Turns columns of numbers into rows: each of their cells becomes a record."""

    keep: Names = option("The columns that stay. Every other one becomes records, also one that only new data has.", [])
    names: Name = option("The field for the name of a cell's column. Whole numbers, such as years, become numbers.")
    values: Name = option("The field for the cell.")
    prefix: str = option("Text to take off the front of each name, such as `d_`.", "")
    keep_empty: bool = option("Whether an empty cell becomes a record too.", False)


class RowNumber(Options):
    """Numbers the rows from 1, as they lie."""

    main = "name"

    name: Name = option("The field for the number.")
    by: Name | None = option("A field whose values each have a count of their own.", None)


class ReshapingSource(Source):
    """A source of a table that may need other rows or columns than it was saved with."""

    combine: dict[str, str] = option(
        'Fields of text to make of several columns, such as {series: "{store}/{item}", day: "{year}-{month}"}. '
        "{minute:02} has two digits. `columns` may declare such a field a date.",
        {},
    )
    row_number: RowNumber | None = option("Adds a field that counts the rows, as a series with no time needs.", None)
    unpivot: Unpivot | None = option(
        "Turns a wide table into a long one, after `row_number`. A run's new data may be either.", None
    )

    @model_validator(mode="after")
    def _makes_distinct_fields(self) -> Self:
        for name, template in self.combine.items():
            if not _PLACE.search(template):
                hint = 'Name each in braces, as in "{year}-{month}".'
                raise invalid(f"{quoted(template)} names no column", hint, at=("combine", name))
        names = [*self.made, *(self.unpivot.keep if self.unpivot else ())]
        for name in self.made:
            if names.count(name) > 1:
                raise invalid(f"two fields would be named '{name}'", "Choose another name for one.")
            if name in self._columns and self._columns[name].dtype != "date":
                raise invalid(f"the source makes '{name}', so it can only be declared a date", at=("columns", name))
        return self

    @property
    def _columns(self) -> dict[str, DeclaredColumn]:
        """The option `columns`, which each subclass describes in its own words."""
        return dict(getattr(self, "columns", {}))

    @property
    def derived(self) -> list[str]:
        """The fields of `combine` and `row_number`."""
        return [*self.combine, *([self.row_number.name] if self.row_number else ())]

    @property
    def made(self) -> list[str]:
        """The fields that are no columns of the table as it was saved."""
        return [*self.derived, *((self.unpivot.names, self.unpivot.values) if self.unpivot else ())]

    def parts_of(self, name: str) -> list[str]:
        """The columns that `combine` makes a field of. Any other field is its own part."""
        if name not in self.combine:
            return [name]
        return list(dict.fromkeys(part for part, _ in _PLACE.findall(self.combine[name])))

    def as_saved(self) -> Self:
        """The source that reads the table as it was saved."""
        columns = {name: column for name, column in self._columns.items() if name not in self.made}
        return self.model_copy(update={"combine": {}, "row_number": None, "unpivot": None, "columns": columns})

    def outline(self) -> Schema:
        if not self.made:
            return super().outline()
        known = {name: it for name, it in super().outline().fields.items() if not self.unpivots(name)}
        return Schema(dict.fromkeys(self.made, UNKNOWN) | known, open=True)

    def unpivots(self, name: str) -> bool:
        """Whether a column of this name would become records."""
        return self.unpivot is not None and name not in (*self.unpivot.keep, *self.made, *self.constants)

    def is_long(self, names: Collection[str]) -> bool:
        """Whether new data with these columns has no need of `unpivot`."""
        return self.unpivot is None or (self.unpivot.names in names and self.unpivot.values in names)

    def read(self, context: ReadContext) -> Table:
        return self.reshaped(self.as_saved().read(context), context) if self.made else super().read(context)

    def reshaped(self, table: Table, context: ReadContext, also_kept: Collection[str] = ()) -> Table:
        """The records of a table that `as_saved` has read. Each keeps the line that it came from."""
        if not table.length:
            return table
        is_new, key = bool(context.expected), table.key
        if not is_new and (taken := [name for name in self.made if name in table.fields]):
            raise SpecError("invalid-value", f"the data already has a column '{taken[0]}'", "Choose another name.")
        is_long = is_new and self.is_long(table.fields) and self.unpivot
        wanted = [name for name in self.combine if not is_new or name in context.expected]
        of_names = [name for name in wanted if self.unpivot and self.unpivot.names in self.parts_of(name)]
        table = self._with_combined(table, [name for name in wanted if name not in of_names])
        if self.row_number and not (is_new and self.row_number.name in table.fields):
            by = self.unpivot.names if is_long and self.unpivot else self.row_number.by
            table = table.plus(self.row_number.name, Field("int64"), _row_numbers(table, by))
        if self.unpivot and not is_long:
            for number, name in enumerate(() if is_new else self.unpivot.keep):
                _need(table, name, ("unpivot", "keep", number))
            names = [name for name in table.fields if self.unpivots(name) and name not in also_kept]
            table = _unpivoted(table, self.unpivot, names, self.text_cells(), context)
        table = self._with_combined(table, of_names)
        table = replace(table, key=digest(key, self.model_dump(include={"combine", "row_number", "unpivot"})))
        dates = dates_to_read(self._columns, replace(context, optional=()))
        table = with_dates(table, {name: it for name, it in dates.items() if name in self.made}, context)
        # Records in memory have no key, since nothing is to be remembered of them.
        return table if key else replace(table, key=key)

    def _with_combined(self, table: Table, names: Sequence[str]) -> Table:
        for name in names:
            table = table.plus(name, Field("string"), combined(table, self.combine[name], ("combine", name)))
        return table


def _need(table: Table, name: str, at: tuple[str | int, ...]) -> Column:
    if name not in table.fields:
        hint = alternatives(name, table.fields, "columns")
        raise SpecError("unknown-field", f"the data has no column '{name}', which `{at[0]}` needs", hint, at)
    if table.fields[name].shape or name not in table.columns:
        raise SpecError("invalid-value", f"'{name}' is {table.fields[name]}, not one value for each row", at=at)
    return table.columns[name]


def combined(table: Table, template: str, at: tuple[str, ...]) -> Text:
    """The template with each row's values. Each distinct mixture of them is spelled once."""
    rows, pieces = np.arange(table.length), _PLACE.split(template)
    texts, names, widths = pieces[::3], pieces[1::3], pieces[2::3]
    codes = np.zeros(table.length, np.int64)
    for name in names:
        indices, values = factorize(_need(table, name, at), rows)
        _, examples, codes = np.unique(codes * len(values) + indices, return_index=True, return_inverse=True)
    words = [spelling(texts[0])] * len(examples)
    for name, width, text in zip(names, widths, map(spelling, texts[1:]), strict=True):
        cells = zip(words, _spelled(table, name, examples), strict=True)
        words = [word + (cell and cell.zfill(int(width or 0))) + text for word, cell in cells]
    return Text.coded(codes, words)


def _spelled(table: Table, name: str, rows: np.ndarray) -> list[bytes]:
    column = table.columns[name]
    if isinstance(column, Text):
        return list(column.take(rows))
    if table.fields[name].zone:
        return [spelling(table.shown(name, row)) for row in rows.tolist()]
    values = zip(column.take(rows), is_missing(column, rows), strict=True)
    # Whole numbers are floats once their column has a gap.
    return [b"" if is_gap else spelling(value).removesuffix(b".0") for value, is_gap in values]


def _row_numbers(table: Table, by: str | None) -> Dense:
    rows = np.arange(table.length)
    if by is None:
        return Dense(rows + 1)
    groups = factorize(_need(table, by, ("row_number", "by")), rows)[0]
    order, numbers = np.argsort(groups, kind="stable"), np.empty_like(rows)
    numbers[order] = rows + 1 - np.searchsorted(groups[order], groups[order])
    return Dense(numbers)


def _unpivoted(
    table: Table, options: Unpivot, names: Sequence[str], text: TextCells | None, context: ReadContext
) -> Table:
    if not names:
        raise SpecError("invalid-value", "no column is left for `unpivot` to turn into records", at=("unpivot",))
    numbers, unfit = zip(*(numbers_in(table, name, text) for name in names), strict=True)
    cells, is_unfit = np.stack(numbers, 1, dtype=_common_type(numbers)), np.stack(unfit, 1)
    rows, places = np.nonzero((cells == cells) | is_unfit | options.keep_empty)
    staying = table.fields.keys() - names
    long = replace(
        table,
        fields={name: it for name, it in table.fields.items() if name in staying},
        columns={name: it for name, it in table.columns.items() if name in staying},
        splits=None,
    ).only(rows)
    long = long.plus(options.names, *_names_column(names, options, places, context))
    long = long.plus(options.values, Field(cells.dtype.name), Dense(cells[rows, places]))
    if table.splits:
        long = replace(long, splits={split: np.flatnonzero(np.isin(rows, it)) for split, it in table.splits.items()})
    bad = np.flatnonzero(is_unfit[rows, places]).tolist()

    def faults() -> Iterator[Diagnostic]:
        return (no_number(table, names[places[at]], int(rows[at])) for at in bad)

    check_fault_count(len(bad), long.length, context, faults())
    return long.without(dict(zip(bad, faults(), strict=True)))


def _common_type(columns: Sequence[np.ndarray]) -> np.dtype:
    """That of the widest floats among them, if there are any, or float64 if that one might round a whole number."""
    floats = [values.dtype for values in columns if values.dtype.kind == "f"]
    if not floats:
        return np.dtype(np.int64)
    has_large = any(_is_large(values) for values in columns if values.dtype.kind != "f")
    return np.dtype(np.float64) if has_large else max(np.dtype(np.float32), *floats)


def _is_large(values: np.ndarray) -> bool:
    return bool((np.abs(values) > FLOAT32_WHOLE).any())


def numbers_in(table: Table, name: str, text: TextCells | None) -> tuple[np.ndarray, np.ndarray]:
    """A column's numbers, with NaN for its gaps, and which of its cells are neither."""
    column = _need(table, name, ("unpivot",))
    if isinstance(column, Dense):
        return column.whole(), np.zeros(table.length, bool)
    from pipeline_cli.io.tables.arrow import among, strings_to_arrow
    from pipeline_cli.io.tables.numerals import parse_numbers

    text = text or TextCells(".", None, (), {})
    words = strings_to_arrow([word.decode(errors="replace").strip() for word in column.words()])
    values, fits = parse_numbers(words, decimal=text.decimal or ".", thousands=text.thousands)
    values = values if _is_large(values) else values.astype(np.float32)
    return values[column.codes], ~(fits | among(words, [*MISSING, *text.missing]))[column.codes]


def no_number(table: Table, name: str, row: int, hint: str = f"Mend the value. {_KEEP_HINT}") -> Diagnostic:
    return table.row_fault(row, "bad-value", f"{quoted(table.value(name, row))} in '{name}' is not a number", hint)


def _names_column(
    names: Sequence[str], options: Unpivot, places: np.ndarray, context: ReadContext
) -> tuple[Field, Column]:
    """New data keeps the type that the names had in training."""
    bare, trained = [name.removeprefix(options.prefix) for name in names], context.expected.get(options.names)
    others = [name for name, it in zip(names, bare, strict=True) if not _WHOLE_NUMBER.fullmatch(it)]
    were_numbers = trained is not None and not (trained.is_text or trained.zone)
    if others and were_numbers:
        message = f"the column '{others[0]}' is not named by a number, as those of training were"
        raise PipeError(Diagnostic("bad-value", message, hint=_KEEP_HINT))
    if others or (trained and not were_numbers):
        return Field("string"), Text.coded(places, list(map(spelling, bare)))
    return Field("int64"), Dense(np.array(list(map(int, bare)))[places])
