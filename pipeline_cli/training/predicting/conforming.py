"""Gives the columns of new data, from a file of any format, the types that they had in a run's training."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from pipeline_cli.diagnostics import notices, refusal
from pipeline_cli.schema import Field
from pipeline_cli.sources import Source
from pipeline_cli.sources.csv.source import DelimitedSource
from pipeline_cli.tables.columns import Column, Dense, Text, is_missing
from pipeline_cli.tables.markers import MISSING
from pipeline_cli.tables.table import Table
from pipeline_cli.training.predicting import booleans
from pipeline_cli.training.runs.trained import TrainedRun
from pipeline_cli.wording import counted, quoted


def is_boolean(about: Field) -> bool:
    return about.dtype == "bool" and not about.shape


def without_unusable(run: TrainedRun, table: Table, names: Collection[str], *, labelled: bool) -> Table:
    """Makes bad records of words that are no boolean, and leaves out records with no target to score them by."""
    faults, unwanted = list(table.faults), np.zeros(table.length, bool)
    for name in names:
        about, column = run.source_fields[name], table.columns[name]
        if table.fields[name].shape:
            continue
        if is_boolean(about):
            meanings = booleans.meanings(column)
            gaps, unfit = meanings == booleans.GAP, (meanings == booleans.OTHER) & ~unwanted
            for row in np.flatnonzero(unfit).tolist():
                message = f"{quoted(table.value(name, row))} in '{name}' is not bool"
                faults.append(table.fault(row, "bad-value", message, "It held true and false in training."))
            unwanted |= unfit
        elif about.is_integer:
            gaps = is_missing(column, np.arange(table.length))
        else:
            continue
        if labelled and name in run.supervision.targets and gaps.any():
            notices.warning("Left out %s with no value for the target '%s'.", counted(int(gaps.sum()), "record"), name)
            unwanted |= gaps
    return replace(table.only(np.flatnonzero(~unwanted)), faults=faults) if unwanted.any() else table


def conformed(run: TrainedRun, source: Source, name: str, table: Table, file: str) -> tuple[Field, Column]:
    """`source` is the run's own."""
    about, found, column = run.source_fields[name], table.fields[name], table.columns[name]
    if about.shape == found.shape == ():
        if is_boolean(about):
            return about, _filled_booleans(run, name, column)
        found, column = _conformed_scalars(run, source, name, table)
    sizes = zip(found.shape or (), about.shape or (), strict=False)
    if (
        found.is_text != about.is_text
        or len(found.shape or ()) != len(about.shape or ())
        or any(wanted and size != wanted for size, wanted in sizes)
    ):
        raise refusal("shape-mismatch", f"'{name}' is {found} here, but was {about} in training", file)
    if isinstance(column, Text) or (found.is_float and not about.is_float):
        return replace(found, kind=about.kind), column
    return replace(about, shape=found.shape), Dense(*column.parts, dtype=about.dtype)


def _conformed_scalars(run: TrainedRun, source: Source, name: str, table: Table) -> tuple[Field, Column]:
    """Turns booleans into the run's words for them, and numerals into numbers. Tells of any gaps."""
    about, found, column = run.source_fields[name], table.fields[name], table.columns[name]
    words = booleans.text_words(run, name)
    if words and (isinstance(column, Text) or booleans.OTHER not in booleans.meanings(column)):
        found, column = about, booleans.respelled(run, name, column, words)
    gaps = is_missing(column, np.arange(table.length))
    if about.is_text and gaps.all():
        # A column with no value has no type of its own.
        found, column = about, Text.coded(np.zeros(table.length, np.int64), [b""])
    numbers = _amounts(source, column) if isinstance(column, Text) and not about.is_text else None
    if numbers is not None:
        is_whole = about.is_integer and bool(np.all((numbers == np.floor(numbers)) & (np.abs(numbers) < 2**53)))
        found = about if is_whole else replace(about, dtype="float64")
        column, gaps = Dense(numbers), np.isnan(numbers)
    if gaps.any() and not about.spelling and not booleans.has_class(run, name, ""):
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


def _amounts(source: Source, column: Text) -> np.ndarray | None:
    """Text that is all numbers, read as a declared column of the run's CSV is."""
    from pipeline_cli.tables.arrow import among, strings_to_arrow
    from pipeline_cli.tables.numerals import parse_numbers

    # A file of another format may hold true numbers among its text, so a point must not group digits.
    if not isinstance(source, DelimitedSource) or source.thousands == ".":
        return None
    words = strings_to_arrow([word.decode(errors="replace").strip() for word in column.words()])
    values, fits = parse_numbers(words, decimal=source.decimal or ".", thousands=source.thousands)
    gaps = among(words, (*MISSING, *source.missing))
    return np.where(gaps, np.nan, values)[column.codes] if (fits | gaps)[column.codes].all() else None
