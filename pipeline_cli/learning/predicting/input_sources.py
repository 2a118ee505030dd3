"""Chooses the source that reads the paths of new data, from their kind and from the run's own source."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from pipeline_cli.core.diagnostics import notices, refusal
from pipeline_cli.core.fields import Field
from pipeline_cli.core.wording import listing
from pipeline_cli.io.locations.access import content_of, stamp_files, statuses_of
from pipeline_cli.io.locations.addresses import common_folder, is_remote, names_archive
from pipeline_cli.io.locations.contents import Deferred
from pipeline_cli.io.store.fingerprints import digest
from pipeline_cli.io.tables.columns import Bytes, Text
from pipeline_cli.io.tables.table import Origins, Table
from pipeline_cli.learning.runs.trained import TrainedRun
from pipeline_cli.modalities.audio.suffixes import is_sound
from pipeline_cli.modalities.image.sources.base import Annotations
from pipeline_cli.modalities.image.suffixes import has_image_suffix
from pipeline_cli.sources.base import FileSource, ReadContext, Source, parse_source, source_for_file
from pipeline_cli.sources.class_folders import AudioFolder, ClassFolders, ImageFolder, TextFolder
from pipeline_cli.sources.combined import Combination
from pipeline_cli.sources.files import Files
from pipeline_cli.sources.finding.paths import find_files
from pipeline_cli.sources.finding.table_formats import tables_around
from pipeline_cli.sources.join import Join
from pipeline_cli.steps.decode import Decode


def _leaves(source: Source) -> Iterator[Source]:
    if isinstance(source, Combination):
        # New data stands for the first part of a join.
        parts = [source.sources[0]] if isinstance(source, Join) else source.sources
        for part in parts:
            for leaf in _leaves(part):
                yield leaf.model_copy(update={"constants": leaf.constants | source.constants})
    else:
        yield source


def own_source(run: TrainedRun, needed: Mapping[str, Field]) -> Source:
    """Of a source that combines several, the first part that has all the fields."""
    leaves = list(_leaves(run.spec.document.source))
    return next((leaf for leaf in leaves if needed.keys() <= leaf.outline().fields.keys()), leaves[0])


def read_paths(
    run: TrainedRun, paths: list[str], context: ReadContext, needed: Mapping[str, Field], *, labelled: bool
) -> Table:
    source, files = own_source(run, needed), find_files(paths)
    constants = {
        name: value
        for name, value in source.constants.items()
        if name in needed and name not in run.supervision.targets
    }
    kind = source_for_file(files[0]) if all(map(source_for_file, files)) else None
    if kind is None and any(source_for_file(file) == "parquet" for file in files) and tables_around(files):
        # A Delta table keeps files of its own beside the Parquet ones.
        kind = "parquet"
    is_listing = isinstance(source, ClassFolders | Files | Annotations)
    wanted = [name for name in needed if name not in constants]
    has_media = any(has_image_suffix(file) or is_sound(file) for file in files)
    decoded = {step.field for step in run.spec.document.transforms if isinstance(step, Decode)}
    paths_in_text = {name for name in wanted if has_media and name in decoded and needed[name].kind == "value"}
    is_one_path = len(wanted) == 1 and (wanted[0] in {"path", *paths_in_text} or needed[wanted[0]].kind == "path")
    # Where a record needs only a file, each of the given files is a record, unless they are CSVs that list those.
    if is_one_path and not labelled and (is_listing or kind is None):
        if not (kind == "csv" and _medium(run)):
            files = source.without_partners(files) if isinstance(source, Files) else files
            table = Files(type="files", path=_usable(run, files), constants=constants).read(context)
            return table.minus("path").plus(wanted[0], table.fields["path"], table.columns["path"])
        source = parse_source({"type": "manifest", "path": paths})
    is_one_content = len(wanted) == 1 and needed[wanted[0]].kind == "bytes"
    holds_records = kind or (source.type == "webdataset" and any(map(names_archive, paths)))
    if is_one_content and not holds_records and has_media:
        listing_source = Files(type="files", path=_usable(run, files), constants=constants)
        return _with_contents(listing_source.read(context), wanted[0])
    if not (is_listing or kind) and all(has_image_suffix(file) or is_sound(file) for file in files):
        hint = f"Give a table with {listing([repr(name) for name in wanted])}, as in training."
        raise refusal("unknown-field", "the run needs more than a file for each record", files[0], hint=hint)
    own_kind = "csv" if source.type == "manifest" else source.type
    if kind and not is_listing and kind != own_kind:
        source = parse_source({"type": kind, "path": paths})
    if not isinstance(source, FileSource):
        raise refusal(
            "invalid-value", "the input should be a CSV, Excel, Parquet, JSON, TFRecord or NumPy file", paths[0]
        )
    path = paths[0] if source.type == "yolo" else paths
    # How the run's own Parquet folder was read says nothing of this one.
    own = {"plain_files": None} if source.type == "parquet" else {}
    return source.model_copy(update={"path": path, "constants": constants, **own}).read(context)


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


def _medium(run: TrainedRun) -> type[ClassFolders] | None:
    """What tells the files that the run reads from others in a folder."""
    formats = {step.format for step in run.spec.document.transforms if isinstance(step, Decode)}
    source = next(_leaves(run.spec.document.source))
    if isinstance(source, TextFolder):
        return type(source)
    if "image" in formats:
        return ImageFolder
    return AudioFolder if "audio" in formats else None


def _usable(run: TrainedRun, files: list[str]) -> list[str]:
    medium = _medium(run)
    if medium is None:
        return files
    usable = list(filter(medium.holds, files))
    if not usable:
        where = common_folder(files) if len(files) > 1 else files[0]
        raise refusal("no-files", f"there is no {medium.noun} here", where)
    if len(usable) < len(files):
        notices.info("Left out %d of %d files, which are not %ss.", len(files) - len(usable), len(files), medium.noun)
    return usable
