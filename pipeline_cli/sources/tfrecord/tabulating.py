"""Turns records into chunks, holding every record to the features of the first."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from pipeline_cli.diagnostics import Diagnostic, PipeError
from pipeline_cli.locations.failures import Unreachable
from pipeline_cli.sources.reading.spans import LONGEST_COPIED, SPAN, SPAN_END
from pipeline_cli.sources.tfrecord.features import Feature
from pipeline_cli.sources.tfrecord.messages import parse_message
from pipeline_cli.sources.tfrecord.wire import Examples, Irregular, Lists
from pipeline_cli.tables.assembly import Chunk
from pipeline_cli.tables.cells import Cells, Kind, spelling
from pipeline_cli.tables.columns import Text
from pipeline_cli.tables.values import cells_of

_CHUNK_BYTES, _CHUNK_RECORDS = 2**24, 2**14
# Where a record starts in its file, and its bytes, or None if they fail their checksum.
Frame = tuple[int, bytes | None]


@dataclass
class Tabulator:
    declared: Mapping[str, Feature]
    # Whether the features that are not declared are read too.
    takes_all: bool
    seekable: bool
    optional: Sequence[str]
    # Each feature's Python type, or SPAN.
    _first: dict[str, Any] = field(default_factory=dict)
    # For each feature list, whether its steps are single values.
    _lists: dict[str, bool] = field(default_factory=dict)

    def chunks(self, number: int, file: str, frames: Iterator[Frame], kinds: Mapping[str, Kind]) -> Iterator[Chunk]:
        piece: list[Frame] = []
        row, size, faults = 1, 0, []
        try:
            for frame in frames:
                piece.append(frame)
                size += len(frame[1] or b"")
                if size > _CHUNK_BYTES or len(piece) >= _CHUNK_RECORDS:
                    yield self._chunk(number, file, row, piece, kinds)
                    piece, row, size = [], row + len(piece), 0
        except Unreachable:
            raise
        except PipeError as error:
            faults = [replace(found, ends_file=True) for found in error.diagnostics]
        yield self._chunk(number, file, row, piece, kinds)
        yield Chunk.remarking(number, *faults)

    def _chunk(self, number: int, file: str, row: int, frames: list[Frame], kinds: Mapping[str, Kind]) -> Chunk:
        if frames:
            # A fault is named below.
            with contextlib.suppress(Irregular, ValueError):
                return Chunk(number, np.arange(row, row + len(frames)), self._all_at_once(frames, kinds))
        records, faults = {}, []
        for line, frame in enumerate(frames, row):
            try:
                records[line] = self._record(*frame)
            except ValueError as error:
                faults.append(Diagnostic("bad-row", str(error), file, line))
        names = next(iter(records.values()), ())
        columns = {name: self._cells(name, [record[name] for record in records.values()], kinds) for name in names}
        return Chunk(number, np.array(list(records), np.int64), columns, faults)

    def _all_at_once(self, frames: list[Frame], kinds: Mapping[str, Kind]) -> dict[str, Cells]:
        # The first record of all says which features there are.
        self._record(*frames[0])
        examples, columns = Examples([content or b"" for _, content in frames]), {}
        if self._lists:
            raise Irregular
        for name, kind in self._first.items():
            lists, feature = examples.lists(name), self.declared.get(name)
            if not (lists.is_present.all() or (feature and feature.may_be_absent)):
                raise Irregular
            if kind == SPAN:
                if lists.type is not bytes or (lists.counts != 1).any():
                    raise Irregular
                shifts = np.array([offset for offset, _ in frames]) - examples.bounds[:-1]
                columns[SPAN + name], columns[SPAN_END + name] = map(Cells.of_numbers, lists.values.T + shifts)
            elif not feature and kind and lists.type not in (kind, None):
                raise Irregular
            elif cells := _even_cells(lists, examples.joined, feature, kinds.get(name, Kind())):
                columns[name] = self._typed(name, cells, _strings(lists, examples.joined, 1))
            else:
                rows = _rows(lists, examples.joined)
                columns[name] = self._cells(name, list(map(feature.conform, rows)) if feature else rows, kinds)
        return columns

    def _record(self, offset: int, content: bytes | None) -> dict[str, Any]:
        if content is None:
            raise ValueError("the record fails its checksum")
        example, lists = parse_message(content)
        lists = {f"feature_lists.{name}" if name in example else name: steps for name, steps in lists.items()}
        if not self._first:
            self._learn(example, lists)
        example |= {name: self._steps(name, lists[name]) for name in self._lists if name in lists}
        record: dict[str, Any] = {}
        for name, kind in self._first.items():
            values, feature = example.get(name, []), self.declared.get(name)
            if name not in example and not (feature and feature.may_be_absent):
                raise ValueError(f"the record has no feature '{name}'")
            if kind == SPAN:
                if len(values) != 1 or not isinstance(values[0], bytes):
                    raise ValueError(f"'{name}' should be one string of bytes, as in the first record")
                start = offset + content.find(values[0])
                record[SPAN + name], record[SPAN_END + name] = start, start + len(values[0])
            elif feature:
                try:
                    record[name] = feature.conform(values)
                except ValueError as error:
                    raise ValueError(f"'{name}' {error}") from None
            elif values and kind and not isinstance(_first_value(values), kind):
                raise ValueError(f"'{name}' holds another type than in the first record")
            else:
                record[name] = values
        return record

    def _learn(self, example: Mapping[str, list[Any]], lists: Mapping[str, list[list[Any]]]) -> None:
        # No array can hold steps of different sizes.
        found = {**example, **{name: steps for name, steps in lists.items() if len(set(map(len, steps))) < 2}}
        declared = [name for name in self.declared if name in {*example, *lists} or name not in self.optional]
        names = sorted(found) if self.takes_all or not declared else declared
        self._lists = {name: all(len(step) == 1 for step in lists[name]) for name in names if name in lists}
        self._first = {name: self._type(name, found.get(name, [])) for name in names}

    def _steps(self, name: str, steps: list[list[Any]]) -> list[Any]:
        sizes, types = set(map(len, steps)), {type(step[0]) for step in steps if step}
        if len(types) > 1:
            raise ValueError(f"the steps of '{name}' hold different types")
        if len(sizes) > 1 or 0 in sizes or (self._lists[name] and name not in self.declared and sizes - {1}):
            raise ValueError(f"the steps of '{name}' differ in size; name the features that you need under `fields`")
        return list(itertools.chain(*steps)) if self._lists[name] or name in self.declared else steps

    def _type(self, name: str, values: list[Any]) -> Any:
        feature = self.declared.get(name)
        is_plain = not feature or (feature.dtype == "string" and not feature.shape and feature.default is None)
        is_long = len(values) == 1 and isinstance(values[0], bytes) and len(values[0]) > LONGEST_COPIED
        return SPAN if self.seekable and is_plain and is_long else type(_first_value(values)) if values else None

    def _cells(self, name: str, values: list[Any], kinds: Mapping[str, Kind]) -> Cells:
        cells = cells_of(values, as_text=name in kinds and kinds[name].field.is_text)
        return self._typed(name, cells, np.ravel(np.array(values[0], object))[:1].tolist())

    def _typed(self, name: str, cells: Cells, sample: list[Any]) -> Cells:
        """`sample` holds the first value, which tells text from other bytes."""
        kind, feature = cells.kind, self.declared.get(name)
        if kind.base in ("text", "bytes"):
            is_text = all(b"\0" not in word and _is_utf8(word) for word in map(spelling, sample))
            kind = replace(kind, base="text" if is_text else "bytes")
        elif feature or kind.base == "float":
            kind = replace(kind, dtype=feature.dtype if feature else "float32")
        if feature and kind.base != "empty":
            kind = replace(kind, shape=tuple(feature.shape))
        return replace(cells, kind=kind)


def _even_cells(lists: Lists, data: bytes, feature: Feature | None, kind: Kind) -> Cells | None:
    """Where all records have as many values, and those need no more than a cast. Raises ValueError for a misfit."""
    if lists.type is None or (lists.counts != lists.counts[0]).any() or (feature and None in feature.shape):
        return None
    shape = (len(lists.counts), *(size or -1 for size in (feature.shape if feature else [None])))
    if (lists.type is bytes) != (feature.dtype == "string" if feature else lists.type is bytes or kind.field.is_text):
        return None
    if lists.type is bytes:
        return Cells(text := Text.of(_strings(lists, data), shape), Kind("bytes", text.codes.shape[1:]))
    with np.errstate(invalid="ignore"):
        values = lists.values.reshape(shape).astype(feature.dtype if feature else lists.values.dtype, copy=False)
    if values.dtype.kind != "f" and (values.ravel() != lists.values).any():
        raise Irregular
    return Cells.of_numbers(values)


def _strings(lists: Lists, data: bytes, most: int | None = None) -> list[bytes]:
    return [data[start:end] for start, end in lists.values[:most].tolist()] if lists.type is bytes else []


def _rows(lists: Lists, data: bytes) -> list[list[Any]]:
    values = _strings(lists, data) or lists.values.tolist()
    return [values[start:end] for start, end in itertools.pairwise([0, *np.cumsum(lists.counts).tolist()])]


def _first_value(values: list[Any]) -> Any:
    return values[0][0] if isinstance(values[0], list) and values[0] else values[0]


def _is_utf8(word: bytes) -> bool:
    return word.decode(errors="ignore").encode() == word
