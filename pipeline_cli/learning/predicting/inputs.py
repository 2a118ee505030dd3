"""Reads new data the way that a run's source was read."""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from pipeline_cli.core.diagnostics import SpecError, notices, refusal
from pipeline_cli.core.fields import Field
from pipeline_cli.core.kinds import DATE, PATH, VALUE
from pipeline_cli.core.wording import alternatives, listing
from pipeline_cli.io.locations.addresses import absolute
from pipeline_cli.io.locations.lookup_cache import reset_lookup_cache
from pipeline_cli.io.store.store import Store
from pipeline_cli.io.store.transient import TransientStore
from pipeline_cli.io.tables.columns import Column, Dense, Text, to_label
from pipeline_cli.io.tables.table import Table
from pipeline_cli.io.tables.tensors import serialize
from pipeline_cli.learning.predicting.codes import NUMERAL
from pipeline_cli.learning.predicting.conforming import (
    conformed,
    is_boolean,
    with_codes_as_text,
    with_whole_numbers_only,
    without_unusable,
)
from pipeline_cli.learning.predicting.input_sources import own_source, read_paths
from pipeline_cli.learning.runs.parts import registered_parts
from pipeline_cli.learning.runs.trained import TrainedRun
from pipeline_cli.sources.base import ReadContext, source_for_file
from pipeline_cli.sources.join import Join
from pipeline_cli.sources.mix import PART, Mix

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class PredictionInput:
    """New data as the user gave it: paths, or a DataFrame."""

    paths: Sequence[str]
    # Fields to pass on beside the predictions.
    keep: Sequence[str] = ()
    # The records themselves, where they come from Python. `paths` then holds only the name for messages.
    frame: pd.DataFrame | None = None


def read_input(
    run: TrainedRun, given: PredictionInput, needed: frozenset[str], *, labelled: bool, strict: bool = False
) -> tuple[Table, Table | None]:
    """A table with all of the run's source fields, of which those not `needed` hold placeholders, and the kept ones.

    Nothing of the input goes into the store, nor does whatever is fetched or unpacked for it later.
    """
    store = TransientStore.in_place_of(run.store)
    reset_lookup_cache(store)
    paths, fields = list(given.paths if given.frame is not None else map(absolute, given.paths)), run.source_fields
    wanted = needed.union(*(part.profiled_fields(run.profile) for part in registered_parts))
    expected = {name: field for name, field in fields.items() if name in wanted}
    # Tags may come as text or as lists, whichever they were in training.
    tags = tuple(name for name in run.supervision.tag_fields if name in expected)
    try:
        table = _read(run, store, replace(given, paths=paths), expected, tags, labelled=labelled, strict=strict)
    except SpecError as error:
        raise error.unlocated() from None
    if not table.length:
        return table, None
    if isinstance(mix := run.spec.document.source, Mix) and PART in needed and PART not in table.fields:
        if PART in run.supervision.features:
            notices.warning("The input has no '%s', so all of it is taken to be of '%s'.", PART, mix.predicted_part)
        table = table.plus(
            PART, fields[PART], Text.coded(np.zeros(table.length, np.int64), [mix.predicted_part.encode()])
        )
    absent = [name for name in expected if name in needed and name not in table.fields]
    if absent and set(absent) <= set(run.supervision.targets) and not labelled:
        notices.warning("A function reads '%s', which the input lacks; it is given a placeholder.", absent[0])
    elif absent:
        message = f"the input lacks {listing([repr(name) for name in absent])}, which the run needs"
        raise refusal("unknown-field", message, paths[0], hint=alternatives(absent[0], table.fields, "it has"))
    present = [name for name in expected if name in table.fields and name not in tags]
    source = own_source(run, expected)
    table = with_whole_numbers_only(run, table, present) if strict else table
    # What is kept stays as the input has it.
    as_given = without_unusable(run, source, table, present, labelled=labelled)
    is_typed = given.frame is not None or _kinds_of_files(table) <= {"parquet", "tfrecord", "numpy"}
    table = as_given
    for name in expected.keys() & table.fields.keys():
        table = with_codes_as_text(run, name, table, is_typed=is_typed)
    result = replace(table, fields={}, columns={})
    for name, field in fields.items():
        if name in tags and name in table.fields:
            result = result.plus(name, table.fields[name], table.columns[name])
        elif name in expected and name in table.fields:
            result = result.plus(name, *conformed(run, source, name, table, paths[0]))
        elif field.kind == PATH and name in table.path_fields:
            result = result.plus(name, field, table.columns[name])
        else:
            blank = replace(field, kind=DATE if field.zone else VALUE)
            result = result.plus(name, blank, _placeholder_column(field, table.length))
    return result, _kept(as_given, given.keep, paths[0])


def _kinds_of_files(table: Table) -> set[str | None]:
    """The sources that the names of the table's files tell of."""
    return set(map(source_for_file, table.origins.files if table.origins else ()))


def _read(
    run: TrainedRun,
    store: Store,
    given: PredictionInput,
    expected: Mapping[str, Field],
    tags: tuple[str, ...],
    *,
    labelled: bool,
    strict: bool,
) -> Table:
    """With types as loose as new data needs. `strict` holds whole numbers to their type."""
    fields, document = run.source_fields, run.spec.document
    integers = [name for name, field in expected.items() if field.is_integer and not (field.shape or field.zone)]
    loose_integers = [] if strict else [name for name in integers if name not in tags]
    # Booleans may have gaps here, and whole numbers gaps or decimals. With no dtype, the file's own cells give one.
    types = {
        name: replace(field, dtype=None) if name in loose_integers or name in tags or is_boolean(field) else field
        for name, field in expected.items()
    }
    if given.frame is None and all(source_for_file(path) in ("csv", "excel") for path in given.paths):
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
        context = ReadContext(store, document.on_error == "skip", {**types, **dated_keys}, optional, tags)
        if given.frame is not None:
            from pipeline_cli.learning.predicting.frames import read_frame

            return read_frame(run, given.frame, given.keep, context)
        return read_paths(run, list(given.paths), context, expected, labelled=labelled)

    table = read(types)
    if any(name in table.fields and table.fields[name].is_text for name in loose_integers):
        # Reading it again as floats names the cell that is no number.
        table = read(types | {name: replace(expected[name], dtype="float64") for name in loose_integers})
    numerals = [name for name, field in expected.items() if field.is_text and _is_all_numerals(table, name)]
    if numerals and given.frame is None and _kinds_of_files(table) <= {"excel", "json", "jsonl"}:
        # These files tell the number 1.1 from the text "1.1", but only when they are not asked for text.
        loose = read(types | {name: replace(expected[name], dtype=None) for name in numerals})
        for name in numerals:
            if loose.length == table.length and isinstance(loose.columns[name], Dense):
                table = table.plus(name, loose.fields[name], loose.columns[name])
    if join and table.length:
        table = _joined_again(join, table, expected.keys(), ReadContext(store, document.on_error == "skip"))
    return table


def _is_all_numerals(table: Table, name: str) -> bool:
    column = table.columns.get(name)
    if not isinstance(column, Text) or table.fields[name].shape or table.fields[name].kind != VALUE:
        return False
    return column.is_compact and all(NUMERAL.fullmatch(str(to_label(word))) for word in column.words() if word)


def _kept(table: Table, names: Sequence[str], file: str) -> Table | None:
    for name in names:
        if name not in table.fields:
            hint = alternatives(name, table.fields, "it has")
            raise refusal("unknown-field", f"the input has no '{name}' to keep", file, hint=hint)
    return replace(table, fields={name: table.fields[name] for name in names}) if names else None


def _joined_again(join: Join, table: Table, needed: Set[str], context: ReadContext) -> Table:
    """With the fields that the input lacks from the run's other parts, where it has their keys."""
    for source in join.sources[1:]:
        if needed <= table.fields.keys() or not join.keys.keys() & table.fields.keys():
            break
        part = source.read(context)
        if wanted := (needed - table.fields.keys()) & part.fields.keys():
            fields = {name: field for name, field in part.fields.items() if name in {*wanted, *join.keys.values()}}
            table = join.with_part(table, replace(part, fields=fields), context)
    return table


def _placeholder_column(field: Field, length: int) -> Column:
    value = field.placeholder()
    if not field.is_static:
        return Text.coded(np.broadcast_to(0, [length]), [serialize(value)])
    shape = [length, *value.shape]
    return Text.coded(np.broadcast_to(0, shape), [b""]) if field.is_text else Dense(np.broadcast_to(value, shape))
