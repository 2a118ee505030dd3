"""Chooses the source that reads the paths of new data, from their kind and from the run's own source."""

from __future__ import annotations

import functools
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from pipeline_cli.core.diagnostics import Diagnostic, SpecError, notices, refusal, shown_path
from pipeline_cli.core.fields import Field
from pipeline_cli.core.kinds import BYTES, PATH, VALUE
from pipeline_cli.core.wording import listing, size_text
from pipeline_cli.io.locations.access import content_of, stamp_files, statuses_of
from pipeline_cli.io.locations.addresses import common_folder, is_remote, names_archive
from pipeline_cli.io.locations.contents import Deferred
from pipeline_cli.io.store.fingerprints import digest
from pipeline_cli.io.tables.columns import Bytes, Dense, Text
from pipeline_cli.io.tables.table import Origins, Table
from pipeline_cli.learning.predicting.databases import database_input
from pipeline_cli.learning.runs.trained import TrainedRun
from pipeline_cli.sources.base import ReadContext, Source, parse_source, source_for_file
from pipeline_cli.sources.files import Files
from pipeline_cli.sources.finding.paths import find_files
from pipeline_cli.sources.finding.table_formats import tables_around
from pipeline_cli.sources.objects.values import file_format_for
from pipeline_cli.sources.reading.reshaping import ReshapingSource
from pipeline_cli.sources.shards.index import FileName
from pipeline_cli.steps.base import Scope
from pipeline_cli.steps.decode import Decode
from pipeline_cli.steps.expanding.base import as_column
from pipeline_cli.steps.formats.base import FileFormat, all_formats, bytes_of, is_media_file
from pipeline_cli.steps.kernels import conformed

# Files that stand for arrays are all decoded before the first is predicted, so they must fit in memory.
_MOST_BYTES_DECODED = 2 * 10**9


def own_source(run: TrainedRun, needed: Mapping[str, Field]) -> Source:
    """Of a source that combines several, the first part that has all the fields."""
    parts = run.spec.document.source.main_parts()
    return next((part for part in parts if needed.keys() <= part.outline().fields.keys()), parts[0])


def key_columns(run: TrainedRun, paths: Sequence[str], names: Collection[str]) -> Sequence[str]:
    """The columns that tell apart a database's rows, and the cells of a wide table's. Other rows have numbers."""
    needed = {name: field for name, field in run.source_fields.items() if name in names}
    source = own_source(run, needed)
    shaped = reshaping(source)
    database = database_input(run, source, paths, _as_saved(shaped, needed))
    return [*(database.keys if database else ()), *([shaped.unpivot.names] if shaped and shaped.unpivot else ())]


def reshaping(source: Source) -> ReshapingSource | None:
    """The source, if it makes other rows or fields than its table was saved with."""
    return source if isinstance(source, ReshapingSource) and source.made else None


def _as_saved(source: ReshapingSource | None, fields: Mapping[str, Field]) -> Mapping[str, Field]:
    return {name: field for name, field in fields.items() if name not in source.made} if source else fields


def read_paths(
    run: TrainedRun, paths: list[str], context: ReadContext, needed: Mapping[str, Field], *, labelled: bool
) -> Table:
    source = own_source(run, needed)
    if not (shaped := reshaping(source)):
        return _read_as(source, run, paths, context, needed, labelled=labelled)
    # Whatever kind of file holds the new data, it is brought into shape as the run's own was.
    saved = _as_saved(shaped, needed)
    database = database_input(run, source, paths, saved)
    table = _read_as(shaped.as_saved(), run, paths, context, saved, labelled=labelled)
    try:
        return shaped.reshaped(table, context, database.keys if database else ())
    except SpecError as error:
        raise refusal(error.code, error.message, paths[0], hint=error.hint) from None


def _read_as(
    source: Source,
    run: TrainedRun,
    paths: list[str],
    context: ReadContext,
    needed: Mapping[str, Field],
    *,
    labelled: bool,
) -> Table:
    constants = {
        name: value
        for name, value in source.constants.items()
        if name in needed and name not in run.supervision.targets
    }
    if database := database_input(run, source, paths, needed):
        notices.info("Asking %s: %s", shown_path(paths[0]), " ".join(database.source.query.split()))
        try:
            return database.source.model_copy(update={"constants": constants}).read(context)
        except SpecError as error:
            hint = 'Choose another query with --set source.query="SELECT ...", or a table with FILE#TABLE.'
            raise refusal(error.code, error.message, paths[0], hint=error.hint or hint) from None
    files = find_files(paths)
    kind = source_for_file(files[0]) if all(map(source_for_file, files)) else None
    if kind is None and any(source_for_file(file) == "parquet" for file in files) and tables_around(files):
        # A Delta table keeps files of its own beside the Parquet ones.
        kind = "parquet"
    wanted = [name for name in needed if name not in constants]
    has_media = any(map(is_media_file, files))
    # Written shards keep the names of their files, which new files bring with them.
    has_names = run.source_fields.get("path", Field()).kind == FileName()
    if has_media and not labelled:
        # A function that yields records is given every field, but a placeholder will do for the target.
        spare = {*run.supervision.targets} - {*run.decoded_fields, *run.supervision.features}
        wanted = [name for name in wanted if name not in spare and not (has_names and name == "path")]
    paths_in_text = {name for name in wanted if has_media and name in run.decoded_fields and needed[name].kind == VALUE}
    is_one_path = len(wanted) == 1 and (wanted[0] in {"path", *paths_in_text} or needed[wanted[0]].kind == PATH)
    # Where a record needs only a file, each of the given files is a record, unless they are CSVs that list those.
    if is_one_path and not labelled and (source.lists_files or kind is None):
        if not (kind == "csv" and _file_format(run)):
            files = source.without_partners(files)
            table = Files(type="files", path=_usable(run, files), constants=constants).read(context)
            return table.minus("path").plus(wanted[0], table.fields["path"], table.columns["path"])
        source = parse_source({"type": "manifest", "path": paths})
    is_one_content = len(wanted) == 1 and needed[wanted[0]].kind == BYTES
    holds_records = kind or (source.reads_archives and any(map(names_archive, paths)))
    if is_one_content and not holds_records and has_media:
        listed = Files(type="files", path=_usable(run, files), constants=constants).read(context)
        table = _with_contents(listed, wanted[0])
        return table.plus("path", run.source_fields["path"], listed.columns["path"]) if has_names else table
    format = file_format_for(needed[wanted[0]]) if len(wanted) == 1 and not holds_records else None
    if format and (usable := list(filter(format.holds, files))):
        listed = Files(type="files", path=usable, constants=constants).read(context)
        return _decoded(listed, wanted[0], needed[wanted[0]], format)
    if not (source.lists_files or kind) and all(map(is_media_file, files)):
        hint = f"Give a table with {listing([repr(name) for name in wanted])}, as in training."
        raise refusal("unknown-field", "the run needs more than a file for each record", files[0], hint=hint)
    if kind and not source.lists_files and kind != (source.reads_files_of or source.type):
        source = parse_source({"type": kind, "path": paths})
    reader = source.for_new_data(paths)
    if reader is None:
        message = "the input should be a CSV, Excel, Parquet, JSON, TFRecord or NumPy file"
        raise refusal("invalid-value", message, paths[0])
    return reader.model_copy(update={"constants": constants}).read(context)


def _with_contents(listed: Table, name: str) -> Table:
    """The files' bytes in place of their paths, for a run whose own files lay inside its records."""
    files, parts = [os.fsdecode(path) for path in listed.columns["path"].take(np.arange(listed.length))], []
    for file, status in zip(files, statuses_of(files), strict=True):
        if status is None:
            raise refusal("unreadable-file", "there is no such file", file)
        parts.append(Deferred(functools.partial(content_of, file), status.size, is_remote=is_remote(file)))
    bounds = np.cumsum([0, *(part.size for part in parts)])
    column = Text(np.arange(len(files)), bounds[:-1], bounds[1:], Bytes(*parts))
    table = listed.minus("path").plus(name, Field("string", kind=BYTES), column)
    return replace(table, origins=Origins(files, [1] * len(files)), key=digest(table.key, stamp_files(files)))


def _decoded(listed: Table, name: str, field: Field, format: FileFormat) -> Table:
    """The files' arrays in place of their paths, for a run that was given arrays or objects such as PIL images."""
    files = [os.fsdecode(path) for path in listed.columns["path"].take(np.arange(listed.length))]
    decode, arrays, faults, held = format.codec(Scope()), [], {}, 0
    for row, file in enumerate(files):
        try:
            arrays.append(conformed(name, decode(bytes_of(file)), field))
        except ValueError as error:
            faults[row] = Diagnostic("bad-value", str(error), file)
            arrays.append(field.placeholder())
        if (held := held + arrays[-1].nbytes) > _MOST_BYTES_DECODED:
            message = f"this run takes its files decoded, and these need more than {size_text(_MOST_BYTES_DECODED)}"
            raise refusal("limit-exceeded", message, common_folder(files), hint="Give fewer at a time.")
    column = as_column(arrays, field)
    table = listed.minus("path").plus(name, field, column if isinstance(column, Text) else Dense(column))
    return replace(table, origins=Origins(files, [1] * len(files))).without(faults)


def _file_format(run: TrainedRun) -> type[FileFormat] | None:
    """The format that tells the files that the run reads from others in a folder."""
    document = run.spec.document
    listed = document.source.main_parts()[0].file_format
    if listed and not listed.is_media:
        return listed
    decoded = {step.format for step in document.transforms if isinstance(step, Decode)}
    return next((format for format in all_formats() if format.is_media and format.name in decoded), None)


def _usable(run: TrainedRun, files: list[str]) -> list[str]:
    format = _file_format(run)
    if format is None:
        return files
    usable = list(filter(format.holds, files))
    if not usable:
        where = common_folder(files) if len(files) > 1 else files[0]
        raise refusal("no-files", f"there is no {format.noun} here", where)
    if len(usable) < len(files):
        notices.info("Left out %d of %d files, which are not %ss.", len(files) - len(usable), len(files), format.noun)
    return usable
