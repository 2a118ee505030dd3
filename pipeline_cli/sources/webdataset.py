"""The `webdataset` source, which reads records from the members of tar files."""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from pipeline_cli.core import limits
from pipeline_cli.core.diagnostics import Diagnostic, PipeError
from pipeline_cli.core.options import Names, option
from pipeline_cli.core.wording import quoted, size_text
from pipeline_cli.io.locations.access import content_of, packed_size, stamp_file
from pipeline_cli.io.locations.archives.tars import Span, tar_members, tar_shard
from pipeline_cli.io.locations.contents import Content
from pipeline_cli.io.locations.failures import Unreachable
from pipeline_cli.io.locations.shards import Shard
from pipeline_cli.io.store.store import Store
from pipeline_cli.io.tables.assembly import Chunk
from pipeline_cli.io.tables.cells import CellKind, Cells
from pipeline_cli.io.tables.columns import Text
from pipeline_cli.io.tables.table import Table
from pipeline_cli.sources.base import ReadContext
from pipeline_cli.sources.finding.globbing import is_clutter
from pipeline_cli.sources.json.base import JsonSource
from pipeline_cli.sources.json.records import JsonTabulator, Record, flat
from pipeline_cli.sources.reading.spans import SPAN, SPAN_END, with_spans_resolved

_CHUNK_RECORDS = 2**14
# A hidden column of the records' names, for messages.
_NAME = "\0name"


@dataclass
class _Sample:
    """The members that share a name up to its first dot."""

    values: Record = field(default_factory=dict)
    from_json: Record = field(default_factory=dict)
    spans: dict[str, Span] = field(default_factory=dict)
    suffixes: set[str] = field(default_factory=set)
    fault: str | None = None

    def record(self, taken: set[str]) -> Record:
        """`taken` are the names of the fields that are not from JSON."""
        return self.values | {f"json.{key}" if key in taken else key: value for key, value in self.from_json.items()}


class WebDataset(JsonSource):
    """Tar shards, in which the files that share a name up to its first dot are one record. Each suffix is a field.

    `cls` is an integer, `txt` is text, `json` gives its keys, and any other is bytes for `decode`.

    Shards are indexed once, so the count is exact and `shuffle` crosses all of them. Images stay in their shard until
    `decode` reads them. A record that lacks a suffix has a missing value there, and `merge: {photo: [jpg, png]}` makes
    one field of several suffixes.
    """

    suffixes = (".tar", ".tgz")
    reads_archives = True

    type: Literal["webdataset"]
    merge: dict[str, Names] = option("Fields that take whichever of some suffixes a record has.", {})

    def read_files(self, files: list[str], context: ReadContext) -> tuple[Table, Sequence[int]]:
        def opened(number: int, size: int) -> Content:
            return _shard(files[number], context.store, size)

        table, sizes = super().read_files(files, context)
        names = table.columns.get(_NAME)
        if isinstance(names, Text) and table.origins:
            table = replace(table.minus(_NAME), origins=replace(table.origins, names=names))
        return with_spans_resolved(table, sizes, opened), sizes

    def _chunks(self, number: int, file: str, tabulator: JsonTabulator) -> Iterator[Chunk]:
        shard = _shard(file, tabulator.reading.store).for_indexing()
        samples: dict[str, _Sample] = {}
        failure = None
        try:
            for name, span in tar_members(file, shard):
                self._add(samples, name, span, shard)
        except PipeError as error:
            if isinstance(error, Unreachable) or not samples:
                raise
            # The last record before the damage may lack some of its members.
            samples.popitem()
            failure = error
        numbered = enumerate(samples.items(), 1)
        while piece := dict(itertools.islice(numbered, _CHUNK_RECORDS)):
            yield _chunk(number, file, piece, tabulator)
        if failure:
            raise failure

    def _add(self, samples: dict[str, _Sample], name: str, span: Span, shard: Content) -> None:
        folder, slash, last = name.rpartition("/")
        stem, _, suffix = last.partition(".")
        if not suffix or any(map(is_clutter, name.split("/"))):
            return
        sample, suffix = samples.setdefault(folder + slash + stem, _Sample()), suffix.lower()
        kind = suffix.rpartition(".")[2]
        suffix = next((merged for merged, suffixes in self.merge.items() if suffix in suffixes), suffix)
        if suffix in sample.suffixes:
            sample.fault = f"{quoted(name)} is a second file for the field '{suffix}' of one record"
        sample.suffixes.add(suffix)
        if kind not in ("cls", "txt", "json"):
            sample.spans[suffix] = span
            return
        try:
            value = self._value(kind, span, shard)
        except (ValueError, RecursionError) as error:
            sample.fault = f"{quoted(name)} cannot be read: {error}"
            return
        if not isinstance(value, dict):
            sample.values |= flat({suffix: value})
        elif suffix == "json":
            sample.from_json = flat(value)
        else:
            sample.values |= flat({suffix.removesuffix(".json"): value})

    def _value(self, kind: str, span: Span, shard: Content) -> Any:
        if span.size > limits.JSON_LINE_CHARACTERS:
            raise ValueError(f"it is over the limit of {size_text(limits.JSON_LINE_CHARACTERS)}")
        text = shard.read(span.start, span.start + span.size).decode(self.encoding).removeprefix("\ufeff")
        if kind == "cls" and not text.strip().removeprefix("-").isdecimal():
            raise ValueError(f"{quoted(text)} is not an integer")
        if kind == "cls":
            return int(text)
        return json.loads(text) if kind == "json" else text


def _shard(file: str, store: Store, size: int = 0) -> Shard:
    return tar_shard(file, content_of(file), stamp_file(file), store, packed_size(file), size)


def _chunk(number: int, file: str, piece: dict[int, tuple[str, _Sample]], tabulator: JsonTabulator) -> Chunk:
    taken = {suffix for _, sample in piece.values() for suffix in sample.suffixes}
    tabulator.known_text |= {suffix for suffix in taken if suffix.endswith("txt")}
    records: dict[int, Record | Diagnostic] = {
        row: Diagnostic("bad-row", sample.fault, file, row) if sample.fault else sample.record(taken)
        for row, (_, sample) in piece.items()
    }
    chunk = tabulator.chunk(number, file, records)
    kept, absent = [piece[row] for row in chunk.lines.tolist()], Span(0, 0)
    columns = {_NAME: Cells(Text.of(name for name, _ in kept), CellKind("text"))} if kept else {}
    for suffix in dict.fromkeys(suffix for _, sample in kept for suffix in sample.spans):
        spans = [sample.spans.get(suffix, absent) for _, sample in kept]
        columns[SPAN + suffix] = Cells.of_numbers(np.array([span.start for span in spans]))
        columns[SPAN_END + suffix] = Cells.of_numbers(np.array([span.start + span.size for span in spans]))
    return replace(chunk, columns={**columns, **chunk.columns})
