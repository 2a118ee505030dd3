"""Reads new data the way that a run's source was read."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace

import numpy as np

from pipeline_cli.diagnostics import Mistake, alternatives, listing, notices, refusal
from pipeline_cli.images.suffixes import has_image_suffix
from pipeline_cli.locations.access import content_of, stamp_files, statuses_of
from pipeline_cli.locations.addresses import absolute, common_folder, is_remote, names_archive
from pipeline_cli.locations.contents import Deferred
from pipeline_cli.locations.view import look_afresh
from pipeline_cli.schema import Field
from pipeline_cli.sounds.suffixes import is_sound
from pipeline_cli.sources import Reading, Source, parse_source, source_for_file
from pipeline_cli.sources.annotations.base import Annotations
from pipeline_cli.sources.base import FileSource
from pipeline_cli.sources.class_folders import AudioFolder, ClassFolders, ImageFolder, TextFolder
from pipeline_cli.sources.combined import Combination
from pipeline_cli.sources.files import Files
from pipeline_cli.sources.finding.paths import find_files
from pipeline_cli.sources.join import Join
from pipeline_cli.store.fingerprints import digest
from pipeline_cli.tables.columns import Bytes, Column, Dense, Text
from pipeline_cli.tables.table import Origins, Table
from pipeline_cli.tables.tensors import serialize
from pipeline_cli.training.predicting.conforming import conformed, is_boolean, without_unusable
from pipeline_cli.training.runs.trained import Trained
from pipeline_cli.transforms.decode import Decode


@dataclass(frozen=True)
class Given:
    paths: Sequence[str]
    # Fields to pass on beside the predictions.
    keep: Sequence[str] = ()
    # What reads the paths, where they were not the user's own files.
    source: Source | None = None


def read_input(
    run: Trained, given: Given, needed: frozenset[str], *, labelled: bool, strict: bool = False
) -> tuple[Table, Table | None]:
    """A table with all of the run's source fields, of which those not `needed` hold placeholders, and the kept ones."""
    look_afresh(run.store)
    paths, fields, targets = list(map(absolute, given.paths)), run.source_fields, run.supervision.targets
    expected = {name: about for name, about in fields.items() if name in needed}
    # Booleans may have gaps here, and whole numbers gaps or decimals. With no dtype, the file's own cells give one.
    whole = [name for name, about in expected.items() if about.is_integer and not (about.shape or about.zone or strict)]
    loose = {
        name: replace(about, dtype=None) if name in whole or is_boolean(about) else about
        for name, about in expected.items()
    }
    # Tags may come as text or as lists, whichever they were in training.
    tags = tuple(name for name in run.supervision.tag_fields if name in expected)
    loose |= {name: replace(expected[name], dtype=None) for name in tags}
    whole = [name for name in whole if name not in tags]
    optional = tuple(name for name in (*targets, *fields) if name in fields and name not in needed)
    if all(source_for_file(path) in ("csv", "excel") for path in paths):
        # These keep their spelling, as 1.10 does.
        loose |= {name: Field("string") for name in given.keep if name not in needed}
    read = (
        given.source.read if given.source else functools.partial(_read, run, paths, needed=expected, labelled=labelled)
    )
    join = run.spec.document.source if isinstance(run.spec.document.source, Join) else None
    dated_keys = {name: fields[name] for name in (join.keys if join else ()) if fields[name].zone}
    optional = tuple(name for name in optional if name not in dated_keys)
    reading = Reading(run.store, run.spec.document.on_error == "skip", loose | dated_keys, optional, tags)
    try:
        table = read(reading)
        if any(name in table.fields and table.fields[name].is_text for name in whole):
            # Reading it again as floats names the cell that is no number.
            as_floats = {name: replace(expected[name], dtype="float64") for name in whole}
            table = read(replace(reading, expected={**reading.expected, **as_floats}))
        if join and table.length:
            table = _joined_again(join, table, expected.keys(), Reading(run.store, reading.tolerant))
    except Mistake as mistake:
        raise refusal(mistake.code, mistake.message, hint=mistake.hint) from None
    if not table.length:
        return table, None
    absent = [name for name in expected if name not in table.fields]
    if absent and {*absent} <= {*targets} and not labelled:
        notices.warning("A function reads '%s', which the input lacks; it is given a placeholder.", absent[0])
    elif absent:
        message = f"the input lacks {listing([repr(name) for name in absent])}, which the run needs"
        raise refusal("unknown-field", message, paths[0], hint=alternatives(absent[0], table.fields, "it has"))
    present = [name for name in expected if name in table.fields and name not in tags]
    table = without_unusable(run, table, present, labelled=labelled)
    source, result = _own_source(run, expected), replace(table, fields={}, columns={})
    for name, about in fields.items():
        if name in tags and name in table.fields:
            result = result.plus(name, table.fields[name], table.columns[name])
        elif name in expected and name in table.fields:
            result = result.plus(name, *conformed(run, source, name, table, paths[0]))
        elif about.kind == "path" and name in table.path_fields:
            result = result.plus(name, about, table.columns[name])
        else:
            result = result.plus(
                name, replace(about, kind="date" if about.zone else "value"), _placeholder_column(about, table.length)
            )
    for name in (name for name in given.keep if name not in table.fields):
        hint = alternatives(name, table.fields, "it has")
        raise refusal("unknown-field", f"the input has no '{name}' to keep", paths[0], hint=hint)
    return result, replace(table, fields={name: table.fields[name] for name in given.keep}) if given.keep else None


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


def _leaves(source: Source) -> Iterator[Source]:
    if isinstance(source, Combination):
        # New data stands for the first part of a join.
        for part in source.sources[:1] if isinstance(source, Join) else source.sources:
            yield from (
                leaf.model_copy(update={"constants": leaf.constants | source.constants}) for leaf in _leaves(part)
            )
    else:
        yield source


def _own_source(run: Trained, needed: Mapping[str, Field]) -> Source:
    leaves = list(_leaves(run.spec.document.source))
    return next((leaf for leaf in leaves if needed.keys() <= leaf.outline().fields.keys()), leaves[0])


def _read(run: Trained, paths: list[str], reading: Reading, needed: Mapping[str, Field], labelled: bool) -> Table:
    source, files = _own_source(run, needed), find_files(paths)
    constants = {
        name: value
        for name, value in source.constants.items()
        if name in needed and name not in run.supervision.targets
    }
    kind = source_for_file(files[0]) if all(map(source_for_file, files)) else None
    is_listing = isinstance(source, ClassFolders | Files | Annotations)
    wanted = [name for name in needed if name not in constants]
    is_one_path = len(wanted) == 1 and (wanted == ["path"] or needed[wanted[0]].kind == "path")
    if is_one_path and not labelled and (is_listing or kind is None):
        if not (kind == "csv" and _medium(run)):
            files = source.without_partners(files) if isinstance(source, Files) else files
            table = Files(type="files", path=_usable(run, files), constants=constants).read(reading)
            return table.minus("path").plus(wanted[0], table.fields["path"], table.columns["path"])
        source = parse_source({"type": "manifest", "path": paths})
    is_one_content = len(wanted) == 1 and needed[wanted[0]].kind == "bytes"
    is_own_kind = kind or (source.type == "webdataset" and any(map(names_archive, paths)))
    if is_one_content and not is_own_kind and any(has_image_suffix(file) or is_sound(file) for file in files):
        listing_source = Files(type="files", path=_usable(run, files), constants=constants)
        return _with_contents(listing_source.read(reading), wanted[0])
    if not (is_listing or kind) and all(has_image_suffix(file) or is_sound(file) for file in files):
        hint = f"Give a table with {listing([repr(name) for name in wanted])}, as in training."
        raise refusal("unknown-field", "the run needs more than a file for each record", files[0], hint=hint)
    if kind and not is_listing and kind != {"manifest": "csv"}.get(source.type, source.type):
        source = parse_source({"type": kind, "path": paths})
    if not isinstance(source, FileSource):
        raise refusal(
            "invalid-value", "the input should be a CSV, Excel, Parquet, JSON, TFRecord or NumPy file", paths[0]
        )
    path = paths[0] if source.type == "yolo" else paths
    return source.model_copy(update={"path": path, "constants": constants}).read(reading)


def _with_contents(listed: Table, name: str) -> Table:
    """Images or sounds, for a run whose own lay inside its records."""
    files, parts = [os.fsdecode(path) for path in listed.columns["path"].take(np.arange(listed.length))], []
    for file, status in zip(files, statuses_of(files), strict=True):
        if status is None:
            raise refusal("unreadable-file", "there is no such file", file)
        parts.append(Deferred(functools.partial(content_of, file), status.size, is_remote=is_remote(file)))
    bounds = np.cumsum([0, *(part.size for part in parts)])
    column = Text(np.arange(len(files)), bounds[:-1], bounds[1:], Bytes(*parts))
    table = listed.minus("path").plus(name, Field("string", kind="bytes"), column)
    return replace(table, origins=Origins(files, [1] * len(files)), key=digest(table.key, stamp_files(files)))


def _medium(run: Trained) -> type[ClassFolders] | None:
    """What tells the files that the run reads from others in a folder."""
    formats = {step.format for step in run.spec.document.transforms if isinstance(step, Decode)}
    if isinstance(source := next(_leaves(run.spec.document.source)), TextFolder):
        return type(source)
    return ImageFolder if "image" in formats else AudioFolder if "audio" in formats else None


def _usable(run: Trained, files: list[str]) -> list[str]:
    if (medium := _medium(run)) is None:
        return files
    if not (usable := list(filter(medium.holds, files))):
        raise refusal("no-files", f"there is no {medium.noun} here", common_folder(files) if files[1:] else files[0])
    if len(usable) < len(files):
        notices.info("Left out %d of %d files, which are not %ss.", len(files) - len(usable), len(files), medium.noun)
    return usable


def _placeholder_column(about: Field, length: int) -> Column:
    value = about.placeholder()
    if not about.is_static:
        return Text.coded(np.broadcast_to(0, [length]), [serialize(value)])
    shape = [length, *value.shape]
    return Text.coded(np.broadcast_to(0, shape), [b""]) if about.is_text else Dense(np.broadcast_to(value, shape))
