"""Gives the columns of new data, from a file of any format, the types that they had in a run's training."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from pipeline_cli.core.diagnostics import PipeError, notices, refusal
from pipeline_cli.core.fields import Field
from pipeline_cli.core.kinds import VALUE
from pipeline_cli.core.wording import counted, quoted
from pipeline_cli.io.tables.columns import Column, Dense, Text, is_missing
from pipeline_cli.io.tables.markers import MISSING
from pipeline_cli.io.tables.table import Table
from pipeline_cli.io.tables.values import UnfitValue
from pipeline_cli.learning.predicting import booleans
from pipeline_cli.learning.predicting.codes import Codes
from pipeline_cli.learning.runs.trained import TrainedRun
from pipeline_cli.sources.base import Source


def is_boolean(field: Field) -> bool:
    return field.dtype == "bool" and not field.shape


def without_unusable(run: TrainedRun, source: Source, table: Table, names: Collection[str], *, labelled: bool) -> Table:
    """Makes bad records of words that are no boolean or no number, and leaves out those with no target to score."""
    faults, unwanted = list(table.faults), np.zeros(table.length, bool)
    for name in names:
        field, column = run.source_fields[name], table.columns[name]
        if table.fields[name].shape:
            continue
        if is_boolean(field):
            meanings = booleans.meanings(column)
            gaps, unfit = meanings == booleans.GAP, (meanings == booleans.OTHER) & ~unwanted
            for row in np.flatnonzero(unfit).tolist():
                message = f"{quoted(table.value(name, row))} in '{name}' is not bool"
                faults.append(table.fault(row, "bad-value", message, "It held true and false in training."))
            unwanted |= unfit
        elif isinstance(column, Text) and not field.is_text and not field.shape:
            numbers, fits = _parse_numbers(source, column)
            gaps, unfit = np.isnan(numbers) & fits, ~fits & ~unwanted
            for row in np.flatnonzero(unfit).tolist():
                message = f"{quoted(table.value(name, row))} in '{name}' is not a number"
                faults.append(table.fault(row, "bad-value", message, "It held numbers in training."))
            unwanted |= unfit
        else:
            gaps = is_missing(column, np.arange(table.length))
        if not (labelled and name in run.supervision.targets and gaps.any()):
            continue
        if is_boolean(field) or field.is_integer or (field.kind == VALUE and booleans.has_own_gaps(run, name)):
            notices.warning("Left out %s with no value for the target '%s'.", counted(int(gaps.sum()), "record"), name)
            unwanted |= gaps
    return replace(table.only(np.flatnonzero(~unwanted)), faults=faults) if unwanted.any() else table


def with_whole_numbers_only(run: TrainedRun, table: Table, names: Collection[str]) -> Table:
    """Makes bad records of gaps and fractions in fields that were whole numbers, for a step that needs those."""
    faults = {}
    for name in names:
        if run.source_fields[name].is_integer and table.fields[name].is_float and not table.fields[name].shape:
            values = table.all_values(name)
            for row in np.flatnonzero(values != np.floor(values)).tolist():
                found = "missing" if np.isnan(values[row]) else f"{values[row]:g}"
                faults[row] = table.row_fault(row, "bad-value", f"'{name}' is {found}, but a step needs a whole number")
    return table.without(faults)


def with_codes_as_text(run: TrainedRun, name: str, table: Table, *, is_typed: bool) -> Table:
    """Where the run had a field as text and the input has numbers, gives those the spelling of training.

    `is_typed` says that the input's text was not made from numbers, as that of a CSV file may have been.
    """
    field, found, column = run.source_fields[name], table.fields[name], table.columns[name]
    if not field.is_text or field.kind != VALUE or not found.is_static or booleans.text_words(run, name):
        return table
    if isinstance(column, Text):
        return table if is_typed else table.plus(name, found, Codes(run, name).of_cells(column))
    if found.dtype == "bool":
        return table
    try:
        return table.plus(name, replace(found, dtype="string"), Codes(run, name).of_numbers(column))
    except UnfitValue as unfit:
        hint = "It was text in training. Give it as text."
        raise PipeError(table.row_fault(unfit.row, "bad-value", str(unfit), hint)) from None


def conformed(run: TrainedRun, source: Source, name: str, table: Table, file: str) -> tuple[Field, Column]:
    """The field and its column, of the type that they had in training. `source` is the run's own."""
    field, found, column = run.source_fields[name], table.fields[name], table.columns[name]
    if field.shape == found.shape == ():
        if is_boolean(field):
            return field, _filled_booleans(run, name, column)
        found, column = _conformed_scalars(run, source, name, table)
    sizes = zip(found.shape or (), field.shape or (), strict=False)
    if (
        found.is_text != field.is_text
        or len(found.shape or ()) != len(field.shape or ())
        or any(wanted and size != wanted for size, wanted in sizes)
    ):
        raise refusal("shape-mismatch", f"'{name}' is {found} here, but was {field} in training", file)
    if isinstance(column, Text) or (found.is_float and not field.is_float):
        return replace(found, kind=field.kind), column
    return replace(field, shape=found.shape), Dense(*column.parts, dtype=field.dtype)


def _conformed_scalars(run: TrainedRun, source: Source, name: str, table: Table) -> tuple[Field, Column]:
    """Turns booleans into the run's words for them, and numerals into numbers. Tells of any gaps."""
    field, found, column = run.source_fields[name], table.fields[name], table.columns[name]
    words = booleans.text_words(run, name)
    if words and (isinstance(column, Text) or booleans.OTHER not in booleans.meanings(column)):
        found, column = field, booleans.respelled(run, name, column, words)
    gaps = is_missing(column, np.arange(table.length))
    if field.is_text and gaps.all():
        # A column with no value has no type of its own.
        found, column = field, Text.coded(np.zeros(table.length, np.int64), [b""])
    if isinstance(column, Text) and not field.is_text:
        numbers = _parse_numbers(source, column)[0]
        whole = _whole_numbers(column) if field.is_integer and not (np.abs(numbers) < 2**53).all() else None
        column, gaps = Dense(numbers if whole is None else whole), np.isnan(numbers)
        found = replace(field, dtype=column.dtype.name)
    if isinstance(column, Dense) and field.is_integer and found.is_float and _can_hold(field, column.whole()):
        found = field
    if gaps.any() and not field.spelling and not booleans.has_class(run, name, ""):
        notices.info("'%s' is missing in %s.", name, counted(int(gaps.sum()), "record"))
    return found, column


def _filled_booleans(run: TrainedRun, name: str, column: Column) -> Dense:
    meanings = booleans.meanings(column)
    values, gaps = meanings == booleans.TRUE, meanings == booleans.GAP
    if gaps.any():
        commoner = booleans.commoner_value(run, name)
        values[gaps] = bool(commoner)
        taken = "false" if commoner is None else f"{str(commoner).lower()}, the commoner value in training"
        notices.warning("'%s' is missing in %s, and is taken as %s.", name, counted(int(gaps.sum()), "record"), taken)
    return Dense(values)


def _can_hold(field: Field, values: np.ndarray) -> bool:
    """Whether the floats are all exact whole numbers of the field's type."""
    limits = np.iinfo(str(field.dtype))
    is_in_range = (values >= max(limits.min, -(2**53))) & (values <= min(limits.max, 2**53))
    return bool(np.all(is_in_range & (values == np.floor(values))))


def _whole_numbers(column: Text) -> np.ndarray | None:
    """Text that is all integers, with the digits of long ids that a float would lose."""
    try:
        return np.array([int(word) for word in column.take(np.arange(len(column)))], np.int64)
    except (ValueError, OverflowError):
        return None


def _parse_numbers(source: Source, column: Text) -> tuple[np.ndarray, np.ndarray]:
    """Text as numbers, read as a declared column of the run's CSV is, and which rows hold a number or a gap."""
    from pipeline_cli.io.tables.arrow import among, strings_to_arrow
    from pipeline_cli.io.tables.numerals import parse_numbers

    decimal, thousands, markers = ".", None, list(MISSING)
    if written := source.text_cells():
        decimal, thousands, markers = written.decimal or ".", written.thousands, [*MISSING, *written.missing]
    cells = [word.decode(errors="replace").strip() for word in column.words()]
    words = strings_to_arrow(cells)
    values, fits = parse_numbers(words, decimal=decimal, thousands=thousands)
    if thousands == ".":
        # A file of another format may hold true numbers among its text, so 1.200 could be either.
        fits &= np.array(["." not in cell or "," in cell for cell in cells], bool)
    gaps = among(words, markers)
    return np.where(gaps, np.nan, values)[column.codes], (fits | gaps)[column.codes]
