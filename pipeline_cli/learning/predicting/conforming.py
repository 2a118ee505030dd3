"""Gives the columns of new data, from a file of any format or from a program, the types that they had in training."""

from __future__ import annotations

import functools
import logging
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from pipeline_cli.core.diagnostics import PipeError, notices, refusal
from pipeline_cli.core.fields import FLOAT64_WHOLE, Field
from pipeline_cli.core.kinds import DATE, VALUE
from pipeline_cli.core.wording import counted, quoted
from pipeline_cli.io.tables.columns import Column, Dense, Text, is_missing
from pipeline_cli.io.tables.markers import MISSING
from pipeline_cli.io.tables.table import Table
from pipeline_cli.io.tables.tensors import serialize
from pipeline_cli.io.tables.values import UnfitValue
from pipeline_cli.learning.predicting import booleans
from pipeline_cli.learning.predicting.categories import Categories
from pipeline_cli.learning.predicting.codes import NUMERAL, Codes
from pipeline_cli.learning.predicting.gaps import Gaps
from pipeline_cli.learning.runs.trained import TrainedRun
from pipeline_cli.sources.base import Source, TextCells

NO_BOOLEAN_HINT = "It held true and false in training."
NO_NUMBER_HINT = "It held numbers in training."
# Up to this many plain numerals, Python reads them sooner than Arrow does.
_FEW_NUMERALS = 1000
# A larger column is not read an extra time to look for infinities.
_MOST_BYTES_SEARCHED = 2**27


def is_boolean(field: Field) -> bool:
    return field.dtype == "bool" and not field.shape


class Conformer:
    """What a run knows of one field of its source, worked out once, and how new values are brought into line."""

    def __init__(self, run: TrainedRun, source: Source, name: str) -> None:
        """`source` is the run's own."""
        self.name, self.field, self._run = name, run.source_fields[name], run
        # The run's words for false, true and a gap, if this is text that holds booleans.
        self.boolean_words = booleans.text_words(run, name)
        self._cells = source.text_cells() or TextCells(".", None, [], {})
        self._tells_of_gaps = not self.field.spelling and not booleans.has_class(run, name, "")
        self.gaps, self._categories = Gaps(run, source, name), Categories(run, name)

    @functools.cached_property
    def codes(self) -> Codes:
        return Codes(self._run, self.name)

    def numbers(self, words: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """Text as numbers, read as a declared column of the run's CSV is, and which words are a number or a gap."""
        decimal, thousands, markers = self._cells.decimal or ".", self._cells.thousands, self._markers
        cells = [word.strip() for word in words]
        may_be_plain = len(cells) <= _FEW_NUMERALS and decimal == "." and thousands != "."
        if may_be_plain and all(cell in markers or NUMERAL.fullmatch(cell) for cell in cells):
            return np.array([np.nan if cell in markers else float(cell) for cell in cells]), np.ones(len(cells), bool)

        from pipeline_cli.io.tables.arrow import among, strings_to_arrow
        from pipeline_cli.io.tables.numerals import parse_numbers

        strings = strings_to_arrow(cells)
        values, fits = parse_numbers(strings, decimal=decimal, thousands=thousands)
        if thousands == ".":
            # A file of another format may hold true numbers among its text, so 1.200 could be either.
            fits &= np.array(["." not in cell or "," in cell for cell in cells], bool)
        gaps = among(strings, list(markers))
        return np.where(gaps, np.nan, values), fits | gaps

    @functools.cached_property
    def _markers(self) -> frozenset[str]:
        return frozenset([*MISSING, *self._cells.missing])

    def numbers_in(self, column: Text) -> tuple[np.ndarray, np.ndarray]:
        """The same for each row of a column."""
        values, fits = self.numbers([word.decode(errors="replace") for word in column.words()])
        return values[column.codes], fits[column.codes]

    def overflows(self, values: np.ndarray) -> dict[int, str]:
        """By row, a sentence for each number that the field's floats cannot hold."""
        too_large = np.isfinite(values) & (np.abs(values.astype(np.float64)) > np.finfo(self.field.array_type).max)
        rows = np.flatnonzero(too_large).tolist()
        return {row: f"{values[row]:g} in '{self.name}' is too large for {self.field.dtype}" for row in rows}

    def with_codes_as_text(self, table: Table, *, is_typed: bool) -> Table:
        """Where the run had the field as text and a file has numbers, gives those the spelling of training.

        `is_typed` says that the file's text was not made from numbers, as that of a CSV file may have been.
        """
        name, found, column = self.name, table.fields[self.name], table.columns[self.name]
        if not self.field.is_text or self.field.kind != VALUE or not found.is_static or self.boolean_words:
            return table
        if isinstance(column, Text):
            return table if is_typed else table.plus(name, found, self.codes.of_cells(column))
        if found.dtype == "bool":
            return table
        try:
            return table.plus(name, replace(found, dtype="string"), self.codes.of_numbers(column))
        except UnfitValue as unfit:
            hint = "It was text in training. Give it as text."
            raise PipeError(table.row_fault(unfit.row, "bad-value", str(unfit), hint)) from None

    def conformed(self, found: Field, column: Column, file: str) -> tuple[Field, Column]:
        """The field and its column, of the type that they had in training. Whole numbers with gaps stay floats."""
        field = self.field
        if found.shape == () and found.kind in (VALUE, DATE):
            found, column = self.gaps.filled(found, column)
        found, column = self._of_own_type(found, column, file)
        if field.is_float and isinstance(column, Dense) and column.nbytes < _MOST_BYTES_SEARCHED:
            self._tell_of_infinities(column.whole())
        return found, self._categories.matched(column) if found.is_static else column

    def _tell_of_infinities(self, values: np.ndarray) -> None:
        are_infinite = np.isinf(values)
        if np.count_nonzero(are_infinite) and "infinite-value" not in self._run.spec.document.ignore:
            records = counted(int(are_infinite.reshape(len(values), -1).any(1).sum()), "record")
            message = f"'{self.name}' is infinite in {records}, which counts as missing"
            notices.warning("warning[infinite-value]: %s", message)

    def _of_own_type(self, found: Field, column: Column, file: str) -> tuple[Field, Column]:
        field = self.field
        if field.shape == found.shape == () and (found is not field or self._may_change(column)):
            if is_boolean(field):
                return field, self._filled_booleans(column)
            found, column = self._scalars(found, column)
        if found is field and (isinstance(column, Text) or column.dtype == field.dtype):
            return field, column
        if found.shape == () and field.shape == (None,) and is_missing(column, np.arange(len(column))).all():
            # A file in which every list is empty cannot show that they are lists.
            return field, Text.coded(np.zeros(len(column), np.int64), [serialize(np.zeros(0, field.array_type))])
        sizes = zip(found.shape or (), field.shape or (), strict=False)
        if (
            found.is_text != field.is_text
            or len(found.shape or ()) != len(field.shape or ())
            or any(wanted and size != wanted for size, wanted in sizes)
        ):
            raise refusal("shape-mismatch", f"'{self.name}' is {found} here, but was {field} in training", file)
        if isinstance(column, Text) or (found.is_float and not field.is_float):
            return replace(found, kind=field.kind), column
        return replace(field, shape=found.shape), Dense(*column.parts, dtype=field.dtype)

    def _may_change(self, column: Column) -> bool:
        """Whether a column that was read as the run's own field has anything to mend, or gaps to tell of."""
        if self.boolean_words or is_boolean(self.field) or notices.isEnabledFor(logging.INFO):
            return True
        if isinstance(column, Text):
            return not self.field.is_text
        return self.field.is_text or column.dtype != self.field.dtype

    def _scalars(self, found: Field, column: Column) -> tuple[Field, Column]:
        """Turns booleans into the run's words for them, and numerals into numbers. Tells of any gaps."""
        field, words = self.field, self.boolean_words
        if words and (isinstance(column, Text) or booleans.OTHER not in booleans.meanings(column)):
            found, column = field, booleans.respelled(self._run, self.name, column, words)
        if isinstance(column, Text) and not field.is_text:
            numbers = self.numbers_in(column)[0]
            is_inexact = field.is_integer and not (np.abs(numbers) < FLOAT64_WHOLE).all()
            whole = _whole_numbers(column) if is_inexact else None
            column = Dense(numbers if whole is None else whole)
            found = replace(field, dtype=column.dtype.name)
        gaps = int(np.count_nonzero(is_missing(column, np.arange(len(column)))))
        if field.is_text and gaps == len(column):
            # A column with no value has no type of its own.
            found, column = field, Text.coded(np.zeros(gaps, np.int64), [b""])
        if isinstance(column, Dense) and field.is_integer and column.dtype not in (field.dtype, bool):
            if are_held(field, column.whole()).all():
                found = field
            elif not found.is_float:
                # A cast would wrap such a number round.
                found, column = replace(found, dtype="float64"), Dense(*column.parts, dtype="float64")
        if gaps and self._tells_of_gaps:
            notices.info("'%s' is missing in %s.", self.name, counted(gaps, "record"))
        return found, column

    def _filled_booleans(self, column: Column) -> Dense:
        if isinstance(column, Dense) and column.dtype == bool:
            return column
        meanings = booleans.meanings(column)
        values, gaps = meanings == booleans.TRUE, meanings == booleans.GAP
        if gaps.any():
            commoner = booleans.commoner_value(self._run, self.name)
            values[gaps] = bool(commoner)
            taken = "false" if commoner is None else f"{str(commoner).lower()}, the commoner value in training"
            records = counted(int(gaps.sum()), "record")
            notices.warning("'%s' is missing in %s, and is taken as %s.", self.name, records, taken)
        return Dense(values)


def without_unusable(run: TrainedRun, conformers: Collection[Conformer], table: Table, *, labelled: bool) -> Table:
    """Makes bad records of words that are no boolean or no number, and leaves out those with no target to score."""
    faults, unwanted = list(table.faults), np.zeros(table.length, bool)
    for conformer in conformers:
        name, field, column = conformer.name, conformer.field, table.columns[conformer.name]
        if table.fields[name].shape:
            continue
        causes: dict[int, str] = {}
        hint: str | None
        if is_boolean(field):
            meanings, hint = booleans.meanings(column), NO_BOOLEAN_HINT
            gaps, causes = meanings == booleans.GAP, _unfit(table, name, meanings == booleans.OTHER, "bool")
        elif isinstance(column, Text) and not field.is_text and not field.shape:
            (numbers, fits), hint = conformer.numbers_in(column), NO_NUMBER_HINT
            gaps, causes = np.isnan(numbers) & fits, _unfit(table, name, ~fits, "a number")
        else:
            gaps, hint = is_missing(column, np.arange(table.length)), None
            if field.is_float and isinstance(column, Dense) and column.dtype != field.dtype:
                causes = conformer.overflows(column.whole())
        faults += [table.fault(row, "bad-value", cause, hint) for row, cause in causes.items() if not unwanted[row]]
        unwanted[list(causes)] = True
        if not (labelled and name in run.supervision.targets and gaps.any()):
            continue
        if is_boolean(field) or field.is_integer or (field.kind == VALUE and booleans.has_own_gaps(run, name)):
            notices.warning("Left out %s with no value for the target '%s'.", counted(int(gaps.sum()), "record"), name)
            unwanted |= gaps
    return replace(table.only(np.flatnonzero(~unwanted)), faults=faults) if unwanted.any() else table


def _unfit(table: Table, name: str, is_unfit: np.ndarray, wanted: str) -> dict[int, str]:
    rows = np.flatnonzero(is_unfit).tolist()
    return {row: f"{quoted(table.value(name, row))} in '{name}' is not {wanted}" for row in rows}


def with_whole_numbers_only(run: TrainedRun, table: Table, names: Collection[str]) -> Table:
    """Makes bad records of gaps and fractions in fields that were whole numbers, for a step that needs those."""
    faults = {}
    for name in names:
        field = run.source_fields[name]
        if field.is_integer and table.fields[name].is_float and not table.fields[name].shape:
            values = table.all_values(name)
            for row in np.flatnonzero(~are_held(field, values)).tolist():
                found = "missing" if np.isnan(values[row]) else f"{values[row]:g}"
                faults[row] = table.row_fault(row, "bad-value", f"'{name}' is {found}, but a step needs a whole number")
    return table.without(faults)


def are_held(field: Field, values: np.ndarray) -> np.ndarray:
    """Which of the numbers are exact whole numbers of the field's type."""
    limits = np.iinfo(str(field.dtype))
    if values.dtype.kind != "f":
        return (values >= limits.min) & (values <= limits.max)
    values = values.astype(np.float64, copy=False)
    least, greatest = max(limits.min, -FLOAT64_WHOLE), min(limits.max, FLOAT64_WHOLE)
    return np.asarray((values >= least) & (values <= greatest) & (values == np.floor(values)))


def _whole_numbers(column: Text) -> np.ndarray | None:
    """Text that is all integers, with the digits of long ids that a float would lose."""
    try:
        return np.array([int(word) for word in column.take(np.arange(len(column)))], np.int64)
    except (ValueError, OverflowError):
        return None
