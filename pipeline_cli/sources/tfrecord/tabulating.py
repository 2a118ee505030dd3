"""Turns records into chunks, holding every record to the features of the first."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from pipeline_cli.core.diagnostics import Diagnostic, PipeError
from pipeline_cli.io.locations.failures import Unreachable
from pipeline_cli.io.tables.assembly import Chunk
from pipeline_cli.io.tables.cells import CellKind, Cells, spelling
from pipeline_cli.io.tables.columns import Text
from pipeline_cli.io.tables.values import cells_of
from pipeline_cli.sources.reading.spans import LONGEST_COPIED, SPAN, SPAN_END
from pipeline_cli.sources.tfrecord.features import Feature
from pipeline_cli.sources.tfrecord.messages import parse_message
from pipeline_cli.sources.tfrecord.wire import Examples, FeatureValues, Irregular

# A chunk ends at whichever of these comes first, which bounds the memory.
_CHUNK_BYTES = 2**24
_CHUNK_RECORDS = 2**14
# Where a record starts in its file, and its bytes, or None if they fail their checksum.
Frame = tuple[int, bytes | None]


@dataclass
class ExampleTabulator:
    """Makes chunks of Examples, and remembers the features of the first."""

    declared: Mapping[str, Feature]
    # Whether the features that are not declared are read too.
    takes_all: bool
    seekable: bool
    optional: Sequence[str]
    # Each feature's Python type in the first record, or None if it had no value there.
    _types: dict[str, type | None] = field(default_factory=dict)
    # The features whose bytes are so long that they stay in the file.
    _spanned: set[str] = field(default_factory=set)
    # For each feature list, whether its steps are single values.
    _feature_lists: dict[str, bool] = field(default_factory=dict)

    def chunks(self, number: int, file: str, frames: Iterator[Frame], kinds: Mapping[str, CellKind]) -> Iterator[Chunk]:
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
        yield Chunk.of_diagnostics(number, *faults)

    def _chunk(self, number: int, file: str, row: int, frames: list[Frame], kinds: Mapping[str, CellKind]) -> Chunk:
        if frames:
            # If this fails, the records are parsed one by one, which finds and names any fault.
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

    def _all_at_once(self, frames: list[Frame], kinds: Mapping[str, CellKind]) -> dict[str, Cells]:
        # The first record of all says which features there are.
        self._record(*frames[0])
        examples, columns = Examples([content or b"" for _, content in frames]), {}
        if self._feature_lists:
            raise Irregular
        for name, first_type in self._types.items():
            lists, feature = examples.lists(name), self.declared.get(name)
            if not (lists.is_present.all() or (feature and feature.may_be_absent)):
                raise Irregular
            if name in self._spanned:
                if lists.type is not bytes or (lists.counts != 1).any():
                    raise Irregular
                shifts = np.array([offset for offset, _ in frames]) - examples.bounds[:-1]
                columns[SPAN + name], columns[SPAN_END + name] = map(Cells.of_numbers, lists.spans.T + shifts)
            elif not feature and first_type and lists.type not in (first_type, None):
                raise Irregular
            elif cells := _even_cells(lists, examples.joined, feature, kinds.get(name, CellKind())):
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
        if not self._types:
            self._learn_features(example, lists)
        example |= {name: self._steps(name, lists[name]) for name in self._feature_lists if name in lists}
        record: dict[str, Any] = {}
        for name, first_type in self._types.items():
            values, feature = example.get(name, []), self.declared.get(name)
            if name not in example and not (feature and feature.may_be_absent):
                raise ValueError(f"the record has no feature '{name}'")
            if name in self._spanned:
                if len(values) != 1 or not isinstance(values[0], bytes):
                    raise ValueError(f"'{name}' should be one string of bytes, as in the first record")
                start = offset + content.find(values[0])
                record[SPAN + name], record[SPAN_END + name] = start, start + len(values[0])
            elif feature:
                try:
                    record[name] = feature.conform(values)
                except ValueError as error:
                    raise ValueError(f"'{name}' {error}") from None
            elif values and first_type and not isinstance(_first_value(values), first_type):
                raise ValueError(f"'{name}' holds another type than in the first record")
            else:
                record[name] = values
        return record

    def _learn_features(self, example: Mapping[str, list[Any]], lists: Mapping[str, list[list[Any]]]) -> None:
        # No array can hold steps of different sizes.
        found = {**example, **{name: steps for name, steps in lists.items() if len(set(map(len, steps))) < 2}}
        declared = [name for name in self.declared if name in {*example, *lists} or name not in self.optional]
        names = sorted(found) if self.takes_all or not declared else declared
        self._feature_lists = {name: all(len(step) == 1 for step in lists[name]) for name in names if name in lists}
        self._types = {name: type(_first_value(found[name])) if found.get(name) else None for name in names}
        self._spanned = {name for name in names if self._stays_in_file(name, found.get(name, []))}

    def _steps(self, name: str, steps: list[list[Any]]) -> list[Any]:
        sizes, types = set(map(len, steps)), {type(step[0]) for step in steps if step}
        if len(types) > 1:
            raise ValueError(f"the steps of '{name}' hold different types")
        if len(sizes) > 1 or 0 in sizes or (self._feature_lists[name] and name not in self.declared and sizes - {1}):
            raise ValueError(f"the steps of '{name}' differ in size; name the features that you need under `fields`")
        return list(itertools.chain(*steps)) if self._feature_lists[name] or name in self.declared else steps

    def _stays_in_file(self, name: str, values: list[Any]) -> bool:
        feature = self.declared.get(name)
        is_plain = not feature or (feature.dtype == "string" and not feature.shape and feature.default is None)
        is_long = len(values) == 1 and isinstance(values[0], bytes) and len(values[0]) > LONGEST_COPIED
        return self.seekable and is_plain and is_long

    def _cells(self, name: str, values: list[Any], kinds: Mapping[str, CellKind]) -> Cells:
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


def _even_cells(lists: FeatureValues, data: bytes, feature: Feature | None, kind: CellKind) -> Cells | None:
    """None unless all records have as many values, which need no more than a cast. Raises ValueError for a misfit."""
    if lists.type is None or (lists.counts != lists.counts[0]).any() or (feature and None in feature.shape):
        return None
    sizes = [size or -1 for size in feature.shape] if feature else [-1]
    shape = (len(lists.counts), *sizes)
    is_bytes = lists.type is bytes
    wants_bytes = feature.dtype == "string" if feature else is_bytes or kind.field.is_text
    if is_bytes != wants_bytes:
        return None
    if is_bytes:
        text = Text.of(_strings(lists, data), shape)
        return Cells(text, CellKind("bytes", text.codes.shape[1:]))
    with np.errstate(invalid="ignore"):
        values = lists.numbers.reshape(shape).astype(feature.dtype if feature else lists.numbers.dtype, copy=False)
    if values.dtype.kind != "f" and (values.ravel() != lists.numbers).any():
        raise Irregular
    return Cells.of_numbers(values)


def _strings(lists: FeatureValues, data: bytes, most: int | None = None) -> list[bytes]:
    return [data[start:end] for start, end in lists.spans[:most].tolist()]


def _rows(lists: FeatureValues, data: bytes) -> list[list[Any]]:
    values = _strings(lists, data) or lists.numbers.tolist()
    return [values[start:end] for start, end in itertools.pairwise([0, *np.cumsum(lists.counts).tolist()])]


def _first_value(values: list[Any]) -> Any:
    return values[0][0] if isinstance(values[0], list) and values[0] else values[0]


def _is_utf8(word: bytes) -> bool:
    return word.decode(errors="ignore").encode() == word
