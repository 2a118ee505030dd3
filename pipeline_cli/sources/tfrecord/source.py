"""The `tfrecord` source: its options, and how it finds and reads its files."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from pipeline_cli.core.diagnostics import SpecError, notices
from pipeline_cli.core.fields import Field, Schema
from pipeline_cli.core.options import SPLIT_NAMES, SPLITS, option
from pipeline_cli.core.wording import listing
from pipeline_cli.io.locations.access import content_of, packed_size, stamp_file
from pipeline_cli.io.locations.addresses import compression_of, plain_name
from pipeline_cli.io.locations.compression import open_unpacked
from pipeline_cli.io.locations.contents import Content
from pipeline_cli.io.locations.shards import Shard, decompressing
from pipeline_cli.io.store.mapping import source_bytes
from pipeline_cli.io.tables.assembly import Chunk
from pipeline_cli.io.tables.cells import CellKind
from pipeline_cli.io.tables.columns import Dense, Text
from pipeline_cli.io.tables.table import Table
from pipeline_cli.sources.base import FileSource, ReadContext
from pipeline_cli.sources.finding.globbing import names_folder
from pipeline_cli.sources.finding.paths import find_files
from pipeline_cli.sources.reading.binary import total_size
from pipeline_cli.sources.reading.class_names import no_class_names, with_class_names
from pipeline_cli.sources.reading.spans import SPAN, are_too_large_to_store, with_spans_resolved
from pipeline_cli.sources.tfrecord import tfds
from pipeline_cli.sources.tfrecord.features import Feature
from pipeline_cli.sources.tfrecord.tabulating import ExampleTabulator


class TfRecord(FileSource):
    """TFRecord files of Example or SequenceExample messages, with one field per feature. Checksums are verified.

    A feature list of a SequenceExample is a field with a row for each step. One whose steps differ in size is left out.

    A folder written by TensorFlow Datasets also gives its `train`, `validation` and `test` splits, and the shapes and
    types of its arrays. A missing shard is an error.
    """

    type: Literal["tfrecord"]
    fields: dict[str, Feature] | None = option("The features to read. By default, the first record's.", None)
    compression: Literal["none", "gzip", "zlib"] | None = option("By default, the one that a name ends in.", None)
    class_names: bool = option("Give class numbers as the names that TensorFlow Datasets lists for them.", False)

    @classmethod
    def claims(cls, file: str) -> bool:
        return re.search(r"\.tfrecords?(-\d+-of-\d+)?$", plain_name(file)) is not None

    def known_fields(self) -> Schema:
        declared = {name: Field(feature.dtype, tuple(feature.shape)) for name, feature in (self.fields or {}).items()}
        return Schema({} if self.class_names else declared, open=self.class_names or not self.fields)

    def find(self, patterns: list[str]) -> list[str]:
        found = []
        for pattern in patterns:
            files = find_files([pattern])
            shards = tfds.shards_among(files) if names_folder(pattern) else None
            found += shards or files
        return list(dict.fromkeys(found))

    def splits_among(self, files: list[str]) -> dict[str, list[str]]:
        # Where a glob or a list names shards, they are all of one split.
        if not (isinstance(self.path, str) and names_folder(self.path) and tfds.shards_among(find_files([self.path]))):
            return {}
        names = {file: SPLIT_NAMES.get(str(tfds.split_of(file))) for file in files}
        if "train" not in names.values():
            return {}
        if others := sorted({str(tfds.split_of(file)) for file, split in names.items() if split is None}):
            notices.info("Left out the data set's other splits: %s. A glob in `path` can name one.", listing(others))
        return {split: [file for file in files if names[file] == split] for split in SPLITS if split in names.values()}

    def _compression(self, file: str) -> str | None:
        return {"none": None, "gzip": ".gz", "zlib": "zlib", None: compression_of(file)}[self.compression]

    def read_files(self, files: list[str], context: ReadContext) -> tuple[Table, Sequence[int]]:
        from pipeline_cli.sources.tfrecord.frames import read_frames

        description = tfds.description_beside(files[0])
        declared, seekable = self.fields or description.features, not any(map(self._compression, files))
        stays_packed = not seekable and are_too_large_to_store(files, context.store)
        tabulator = ExampleTabulator(declared, not self.fields, seekable or stays_packed, context.optional)

        def read_file(number: int, kinds: Mapping[str, CellKind]) -> Iterator[Chunk]:
            file = files[number]
            with open_unpacked(file, self._compression(file)) as stream:
                yield from tabulator.chunks(number, file, read_frames(stream, file), kinds)

        extra_key = [SPAN] if stays_packed else []
        table, sizes = self.assemble(files, context, read_file, description.features, *extra_key)
        for name, feature in (self.fields or {}).items():
            if feature.shape and name in table.fields and not table.fields[name].shape:
                raise SpecError("unknown-field", f"no record has a value for '{name}'", at=("fields", name))
        source_size = total_size(files)

        def opened(number: int, size: int) -> np.ndarray | Content:
            file = files[number]
            if compression := self._compression(file):
                unpack = decompressing(compression, file, packed_size(file))
                stamp = f"{stamp_file(file)},{compression}"
                return Shard.packed(file, stamp, content_of(file), unpack, size, context.store)
            return (
                source_bytes(file, source_size)
                if os.path.isfile(file)
                else Shard.plain(content_of(file), context.store)
            )

        table = _with_single_values(with_spans_resolved(table, sizes, opened), declared)
        if not self.class_names:
            return table, sizes
        if not (description.classes or context.expected):
            raise no_class_names()
        return with_class_names(table, description.classes), sizes


def _with_single_values(table: Table, declared: Mapping[str, Feature]) -> Table:
    """An undeclared feature that always has one value becomes a single value, and not a list of one."""
    for name, field in table.fields.items():
        if field.shape == (1,) and name not in declared:
            column = table.columns[name]
            column = column.recoded(column.codes[:, 0]) if isinstance(column, Text) else Dense(column.whole()[:, 0])
            table = table.plus(name, replace(field, shape=()), column)
    return table
