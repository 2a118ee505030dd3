"""The `shards` source, which reads what `pipe write` wrote, with the types and kinds that the fields had."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from pipeline_cli.core.diagnostics import refusal
from pipeline_cli.core.fields import Field
from pipeline_cli.core.options import SPLITS
from pipeline_cli.core.wording import error_text
from pipeline_cli.io.locations.access import (
    check_stamps,
    content_of,
    current_stamps,
    read_bytes,
    statuses_of,
    with_prefetch,
)
from pipeline_cli.io.locations.addresses import child, file_name, parent
from pipeline_cli.io.store.entries import Draft
from pipeline_cli.io.tables.columns import Bytes, Column, Text
from pipeline_cli.io.tables.stored import ColumnWriter, stored_column
from pipeline_cli.io.tables.table import Origins, Table
from pipeline_cli.io.tables.tensors import serialize
from pipeline_cli.sources.base import FileSource, ReadContext, describe_files
from pipeline_cli.sources.shards.index import INDEX, FileName, Shard, ShardIndex
from pipeline_cli.sources.shards.layout import (
    SUFFIXES,
    Columns,
    ShardFormat,
    format_named,
    is_content,
    needs_shape,
    shape_column,
)

# A message cuts a longer name short, and would lose the part that matters.
_NAME_BYTES = 48
_WRITE_AGAIN = "Run `pipe write` again, which makes only what is missing."


class Shards(FileSource):
    """The shards that `pipe write` made, in any of its formats. A folder of them also gives its splits.

    The `shards.json` beside them has each field's type and kind, and shows whether they are all there.
    """

    suffixes = tuple(SUFFIXES.values())
    reads_archives = True

    type: Literal["shards"]

    def splits_among(self, files: list[str]) -> dict[str, list[str]]:
        index = _index_in(parent(files[0]))
        if len(files) < len(index.shards) or all(shard.split == "train" for shard in index.shards):
            return {}
        owners = {file: shard.split for file, shard in zip(files, _listed(files, index), strict=True)}
        return {split: own for split in SPLITS if (own := [file for file in files if owners[file] == split])}

    def read_files(self, files: list[str], context: ReadContext) -> tuple[Table, Sequence[int]]:
        folder = parent(files[0])
        index = _index_in(folder)
        shards = _listed(files, index)
        part, splits = shards[0].part, {shard.split for shard in shards}
        fields = index.typed_fields(part, child(folder, INDEX))
        _check_whole(folder, [shard for shard in index.shards if shard.part == part and shard.split in splits])
        format, sizes = format_named(index.format)(fields), [shard.records for shard in shards]

        def fill(draft: Draft) -> dict[str, Any]:
            stamps, writer = current_stamps(files), ColumnWriter(draft)
            starts = np.cumsum([0, *(shard.bytes for shard in shards)])
            for file, shard, start in zip(with_prefetch(files), shards, starts, strict=False):
                for chunk in _chunks(file, shard, format, fields, int(start)):
                    for number, values in enumerate(chunk):
                        writer.append(str(number), values)
            check_stamps(stamps)
            return {}

        key = self.store_key(files, index.fields.get(part))
        table = Table(fields, {}, sum(sizes), key, Origins(files, sizes), inputs=files)
        if not table.length:
            raise refusal("no-files", "these shards hold no record", files[0])
        entry = context.store.remember(key, describe_files(files), fill)
        columns: dict[str, Column] = {}
        for number, (name, field) in enumerate(fields.items()):
            columns[name] = column = stored_column(entry, str(number))
            if format.gives_spans and is_content(field):
                spans = column.take(np.arange(table.length))
                columns[name] = Text(np.arange(table.length), spans[:, 0], spans[:, 1], Bytes(*map(content_of, files)))
        return replace(table, columns=columns, origins=Origins(files, sizes, names=_names(fields, columns))), sizes


def _names(fields: Mapping[str, Field], columns: Mapping[str, Column]) -> Text | None:
    """The ends of the names that the records' files had, for a message to give besides the shard and the row."""
    for name, field in fields.items():
        if field.kind == FileName() and not field.shape and isinstance(column := columns[name], Text):
            return Text(column.codes, np.maximum(column.starts, column.ends - _NAME_BYTES), column.ends, column.data)
    return None


def _index_in(folder: str) -> ShardIndex:
    address = child(folder, INDEX)
    try:
        return ShardIndex.parse(read_bytes(address), address)
    except OSError as error:
        hint = "For files that `pipe write` did not make, use the source parquet, tfrecord or webdataset."
        raise refusal("unreadable-file", f"this cannot be read: {error_text(error)}", address, hint=hint) from None


def _listed(files: Sequence[str], index: ShardIndex) -> list[Shard]:
    """What the index beside the first file says of each."""
    shards = {child(parent(files[0]), shard.name): shard for shard in index.shards}
    for file in files:
        if file not in shards:
            message = f"this is not in the {INDEX} beside {file_name(files[0])}"
            raise refusal("bad-file", message, file, hint="Join the shards of several writes with `concat`.")
        if shards[file].part != shards[files[0]].part:
            message = f"this is of another part of a mix than {file_name(files[0])}"
            raise refusal("bad-file", message, file, hint="The pipe.yaml beside it reads each part by itself.")
    return [shards[file] for file in files]


def _check_whole(folder: str, shards: Sequence[Shard]) -> None:
    """A glob would pass over a missing shard in silence, and `on_error: skip` is for single records."""
    files = [child(folder, shard.name) for shard in shards]
    for file, shard, status in zip(files, shards, statuses_of(files), strict=True):
        if status is None:
            raise refusal("missing-shard", "this shard is missing", file, hint=_WRITE_AGAIN)
        if status.size != shard.bytes:
            message = f"this shard has {status.size:,} bytes, but was written with {shard.bytes:,}"
            raise refusal("bad-file", message, file, hint=_WRITE_AGAIN)


def _chunks(
    file: str, shard: Shard, format: ShardFormat, fields: Mapping[str, Field], start: int
) -> Iterator[list[np.ndarray | Text]]:
    """The columns of some records at a time. `start` is where the shard begins, if all are laid end to end."""
    count = 0
    try:
        for read in format.read(file):
            columns = [
                np.array(read[name]) + start if format.gives_spans and is_content(field) else _typed(read, name, field)
                for name, field in fields.items()
            ]
            count += len(columns[0])
            yield columns
        if count != shard.records:
            raise ValueError(f"it has {count:,} records, but was written with {shard.records:,}")
    except (OSError, EOFError, ValueError, TypeError, LookupError) as error:
        hint = "Delete it, and run `pipe write` again."
        raise refusal("bad-file", f"this shard is damaged: {error_text(error)}", file, hint=hint) from None


def _typed(columns: Columns, name: str, field: Field) -> np.ndarray | Text:
    """A column as a table holds it."""
    values = columns[name]
    if field.is_static:
        array = np.array(values, field.array_type).reshape(len(values), *field.sizes)
        return Text.of(array.ravel().tolist(), array.shape) if field.is_text else array
    usual = [-1 if size is None else size for size in field.shape or ()]
    shapes = columns[shape_column(name)] if needs_shape(field) else [usual] * len(values)
    arrays = (np.array(value, field.array_type).reshape(shape) for value, shape in zip(values, shapes, strict=True))
    return Text.of(map(serialize, arrays))
