"""Reads new data the way that a run's source was read."""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, replace

import numpy as np

from pipeline_cli.diagnostics import Mistake, notices, refusal
from pipeline_cli.locations.addresses import absolute
from pipeline_cli.locations.lookup_cache import reset_lookup_cache
from pipeline_cli.schema import Field
from pipeline_cli.sources import Reading, Source, source_for_file
from pipeline_cli.sources.join import Join
from pipeline_cli.tables.columns import Column, Dense, Text
from pipeline_cli.tables.table import Table
from pipeline_cli.tables.tensors import serialize
from pipeline_cli.training.predicting.conforming import conformed, is_boolean, without_unusable
from pipeline_cli.training.predicting.input_sources import own_source, read_paths
from pipeline_cli.training.runs.trained import TrainedRun
from pipeline_cli.wording import alternatives, listing


@dataclass(frozen=True)
class PredictionInput:
    paths: Sequence[str]
    # Fields to pass on beside the predictions.
    keep: Sequence[str] = ()
    # What reads the paths, where they were not the user's own files.
    source: Source | None = None


def read_input(
    run: TrainedRun, given: PredictionInput, needed: frozenset[str], *, labelled: bool, strict: bool = False
) -> tuple[Table, Table | None]:
    """A table with all of the run's source fields, of which those not `needed` hold placeholders, and the kept ones."""
    reset_lookup_cache(run.store)
    paths, fields = list(map(absolute, given.paths)), run.source_fields
    expected = {name: about for name, about in fields.items() if name in needed}
    # Tags may come as text or as lists, whichever they were in training.
    tags = tuple(name for name in run.supervision.tag_fields if name in expected)
    try:
        table = _read(run, replace(given, paths=paths), expected, tags, labelled=labelled, strict=strict)
    except Mistake as mistake:
        raise mistake.unlocated() from None
    if not table.length:
        return table, None
    absent = [name for name in expected if name not in table.fields]
    if absent and set(absent) <= set(run.supervision.targets) and not labelled:
        notices.warning("A function reads '%s', which the input lacks; it is given a placeholder.", absent[0])
    elif absent:
        message = f"the input lacks {listing([repr(name) for name in absent])}, which the run needs"
        raise refusal("unknown-field", message, paths[0], hint=alternatives(absent[0], table.fields, "it has"))
    present = [name for name in expected if name in table.fields and name not in tags]
    table = without_unusable(run, table, present, labelled=labelled)
    source, result = own_source(run, expected), replace(table, fields={}, columns={})
    for name, about in fields.items():
        if name in tags and name in table.fields:
            result = result.plus(name, table.fields[name], table.columns[name])
        elif name in expected and name in table.fields:
            result = result.plus(name, *conformed(run, source, name, table, paths[0]))
        elif about.kind == "path" and name in table.path_fields:
            result = result.plus(name, about, table.columns[name])
        else:
            blank = replace(about, kind="date" if about.zone else "value")
            result = result.plus(name, blank, _placeholder_column(about, table.length))
    return result, _kept(table, given.keep, paths[0])


def _read(
    run: TrainedRun,
    given: PredictionInput,
    expected: Mapping[str, Field],
    tags: tuple[str, ...],
    *,
    labelled: bool,
    strict: bool,
) -> Table:
    """With types as loose as new data needs. `strict` holds whole numbers to their type."""
    fields, document = run.source_fields, run.spec.document
    integers = [name for name, about in expected.items() if about.is_integer and not (about.shape or about.zone)]
    loose_integers = [] if strict else [name for name in integers if name not in tags]
    # Booleans may have gaps here, and whole numbers gaps or decimals. With no dtype, the file's own cells give one.
    types = {
        name: replace(about, dtype=None) if name in loose_integers or name in tags or is_boolean(about) else about
        for name, about in expected.items()
    }
    if all(source_for_file(path) in ("csv", "excel") for path in given.paths):
        # As text they keep their spelling, such as 1.10.
        types |= {name: Field("string") for name in given.keep if name not in expected}
    join = document.source if isinstance(document.source, Join) else None
    dated_keys = {name: fields[name] for name in join.keys if fields[name].zone} if join else {}
    optional = tuple(
        name
        for name in (*run.supervision.targets, *fields)
        if name in fields and name not in expected and name not in dated_keys
    )

    def read(types: Mapping[str, Field]) -> Table:
        reading = Reading(run.store, document.on_error == "skip", {**types, **dated_keys}, optional, tags)
        if given.source:
            return given.source.read(reading)
        return read_paths(run, list(given.paths), reading, expected, labelled=labelled)

    table = read(types)
    if any(name in table.fields and table.fields[name].is_text for name in loose_integers):
        # Reading it again as floats names the cell that is no number.
        table = read(types | {name: replace(expected[name], dtype="float64") for name in loose_integers})
    if join and table.length:
        table = _joined_again(join, table, expected.keys(), Reading(run.store, document.on_error == "skip"))
    return table


def _kept(table: Table, names: Sequence[str], file: str) -> Table | None:
    for name in names:
        if name not in table.fields:
            hint = alternatives(name, table.fields, "it has")
            raise refusal("unknown-field", f"the input has no '{name}' to keep", file, hint=hint)
    return replace(table, fields={name: table.fields[name] for name in names}) if names else None


def _joined_again(join: Join, table: Table, needed: Set[str], reading: Reading) -> Table:
    """With the fields that the input lacks from the run's other parts, where it has their keys."""
    for source in join.sources[1:]:
        if needed <= table.fields.keys() or not join.keys.keys() & table.fields.keys():
            break
        part = source.read(reading)
        if wanted := (needed - table.fields.keys()) & part.fields.keys():
            fields = {name: about for name, about in part.fields.items() if name in {*wanted, *join.keys.values()}}
            table = join.with_part(table, replace(part, fields=fields), reading)
    return table


def _placeholder_column(about: Field, length: int) -> Column:
    value = about.placeholder()
    if not about.is_static:
        return Text.coded(np.broadcast_to(0, [length]), [serialize(value)])
    shape = [length, *value.shape]
    return Text.coded(np.broadcast_to(0, shape), [b""]) if about.is_text else Dense(np.broadcast_to(value, shape))
