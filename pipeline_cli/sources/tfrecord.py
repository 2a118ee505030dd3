from __future__ import annotations

import contextlib
import gzip
import io
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import numpy as np
from pydantic import model_validator

from pipeline_cli.diagnostics import Diagnostic, Mistake, PipeError
from pipeline_cli.options import Options, Positive, Scalar, option
from pipeline_cli.schema import DType, Field, Schema
from pipeline_cli.sources.base import FileSource, Reading, check_default
from pipeline_cli.sources.binary import total_size
from pipeline_cli.sources.paths import is_gzipped
from pipeline_cli.sources.tfrecord_format import Inflated, parse_example, read_frames
from pipeline_cli.store.mapping import source_bytes
from pipeline_cli.tables.assembly import Chunk
from pipeline_cli.tables.cells import Cells, Kind, spelling
from pipeline_cli.tables.columns import Dense, Text
from pipeline_cli.tables.table import Table
from pipeline_cli.tables.values import cells_of

_CHUNK_BYTES, _CHUNK_RECORDS = 2**24, 2**14
# Longer bytes, such as encoded images, stay in their file, and the index holds where.
_LONGEST_COPIED = 1024
_SPAN = "\0span:"


class Feature(Options):
    """One feature of a tf.train.Example."""

    main = "dtype"
    dtype: DType = option("Its type. A numeric type for a bytes feature reads the bytes as raw numbers.")
    shape: list[Positive | None] = option("Its dimensions. The first may be `null`, for a length that varies.", [])
    default: Scalar | None = option("Its value in a record that lacks it.", None)

    @model_validator(mode="after")
    def _default_fits(self) -> Self:
        check_default(self.default, self.dtype)
        return self

    def conform(self, values: list[Any]) -> Any:
        """The values in this shape and type. Raises ValueError if they do not fit."""
        if values and isinstance(values[0], bytes):
            array = np.array(values, object) if self.dtype == "string" else np.frombuffer(b"".join(values), self.dtype)
        elif not values and self.default is not None:
            return np.full([size or 1 for size in self.shape], self.default, object).tolist()
        elif values and self.dtype == "string":
            raise ValueError("holds numbers, not text")
        else:
            array = np.array(values).astype(object if self.dtype == "string" else self.dtype)
            if "float" not in self.dtype and (array != np.array(values)).any():
                raise ValueError(f"holds values that are not {self.dtype}")
        try:
            return array.reshape([size or -1 for size in self.shape]).tolist()
        except ValueError:
            raise ValueError(f"has {array.size} values, which do not fit the shape {self.shape}") from None


class TfRecord(FileSource):
    """TFRecord files of tf.train.Example messages, with one field per feature. Checksums are verified."""

    type: Literal["tfrecord"]
    fields: dict[str, Feature] | None = option("The features to read. By default, the first record's.", None)
    compression: Literal["none", "gzip", "zlib"] | None = option("By default, gzip for a name ending in `.gz`.", None)

    def _outline(self) -> Schema:
        declared = {name: Field(about.dtype, tuple(about.shape)) for name, about in (self.fields or {}).items()}
        return Schema(declared, open=not self.fields)

    def _compression(self, file: str) -> str:
        return self.compression or ("gzip" if is_gzipped(file) else "none")

    def _read_files(self, files: list[str], reading: Reading) -> tuple[Table, Sequence[int]]:
        seekable = all(self._compression(file) == "none" for file in files)
        examples = _Examples(self.fields or {}, seekable, reading.optional)

        def read_file(number: int, kinds: Mapping[str, Kind]) -> Iterator[Chunk]:
            file = files[number]
            with contextlib.ExitStack() as stack:
                stream: Any = stack.enter_context(open(file, "rb"))
                if self._compression(file) == "gzip":
                    stream = stack.enter_context(gzip.open(stream))
                elif self._compression(file) == "zlib":
                    stream = io.BufferedReader(Inflated(stream))
                yield from examples.chunks(number, file, read_frames(stream, file), kinds)

        table, sizes = self._assemble(files, reading, read_file)
        for name, feature in (self.fields or {}).items():
            if feature.shape and name in table.fields and not table.fields[name].shape:
                raise Mistake("unknown-field", f"no record has a value for '{name}'", at=("fields", name))
        return self._finished(table, files, sizes), sizes

    def _finished(self, table: Table, files: list[str], sizes: Sequence[int]) -> Table:
        """Points spans at the files' bytes, and makes a list that always has one value a single value."""
        finished, source_size = replace(table, fields={}, columns={}), total_size(files)
        data: list[np.ndarray] = []
        for name, about in table.fields.items():
            column = table.columns[name]
            if name.startswith(_SPAN) and isinstance(column, Dense):
                data = data or [
                    source_bytes(file, source_size) for file, size in zip(files, sizes, strict=True) if size
                ]
                firsts = np.repeat(np.cumsum([0, *map(len, data)])[:-1], [size for size in sizes if size])
                starts, ends = column.whole().T + firsts
                name, about = name.removeprefix(_SPAN), Field("string", kind="bytes")
                column = Text(np.arange(table.length), starts, ends, Dense(*data))
            elif not self.fields and about.shape == (1,):
                about = replace(about, shape=())
                column = column.recoded(column.codes[:, 0]) if isinstance(column, Text) else Dense(column.whole()[:, 0])
            finished = finished.plus(name, about, column)
        return finished


@dataclass
class _Examples:
    """Turns records into chunks, holding every record to the features of the first."""

    declared: Mapping[str, Feature]
    seekable: bool
    optional: Sequence[str]
    # Each feature's Python type, or _SPAN.
    _first: dict[str, Any] = field(default_factory=dict)

    def chunks(
        self, number: int, file: str, frames: Iterator[tuple[int, bytes | None]], kinds: Mapping[str, Kind]
    ) -> Iterator[Chunk]:
        records: dict[int, dict[str, Any]] = {}
        faults: list[Diagnostic] = []
        size = 0
        try:
            for row, (offset, content) in enumerate(frames, 1):
                try:
                    if content is None:
                        raise ValueError("the record fails its checksum")
                    records[row] = self._record(content, offset)
                    size += len(content)
                except ValueError as error:
                    faults.append(Diagnostic("bad-row", str(error), file, row))
                if size > _CHUNK_BYTES or len(records) + len(faults) >= _CHUNK_RECORDS:
                    yield self._chunk(number, records, faults, kinds)
                    records, faults, size = {}, [], 0
        except PipeError as error:
            faults += [replace(found, ends_file=True) for found in error.diagnostics]
        yield self._chunk(number, records, faults, kinds)

    def _record(self, content: bytes, offset: int) -> dict[str, Any]:
        example, record = parse_example(content), {}
        if not self._first:
            names = [name for name in self.declared if name in example or name not in self.optional] or sorted(example)
            self._first = {name: self._type(name, example.get(name, [])) for name in names}
        for name, kind in self._first.items():
            values, feature = example.get(name, []), self.declared.get(name)
            if name not in example and not (feature and (feature.default is not None or None in feature.shape)):
                raise ValueError(f"the record has no feature '{name}'")
            if kind == _SPAN:
                if len(values) != 1 or not isinstance(values[0], bytes):
                    raise ValueError(f"'{name}' should be one string of bytes, as in the first record")
                start = offset + content.find(values[0])
                record[_SPAN + name] = [start, start + len(values[0])]
            elif feature:
                try:
                    record[name] = feature.conform(values)
                except ValueError as error:
                    raise ValueError(f"'{name}' {error}") from None
            elif values and kind and not isinstance(values[0], kind):
                raise ValueError(f"'{name}' holds another type than in the first record")
            else:
                record[name] = values
        return record

    def _type(self, name: str, values: list[Any]) -> Any:
        feature = self.declared.get(name)
        is_plain = not feature or (feature.dtype == "string" and not feature.shape and feature.default is None)
        is_long = len(values) == 1 and isinstance(values[0], bytes) and len(values[0]) > _LONGEST_COPIED
        return _SPAN if self.seekable and is_plain and is_long else type(values[0]) if values else None

    def _chunk(
        self, number: int, records: dict[int, dict[str, Any]], faults: list[Diagnostic], kinds: Mapping[str, Kind]
    ) -> Chunk:
        names = next(iter(records.values()), ())
        columns = {name: self._cells(name, [record[name] for record in records.values()], kinds) for name in names}
        return Chunk(number, np.array(list(records), np.int64), columns, faults)

    def _cells(self, name: str, values: list[Any], kinds: Mapping[str, Kind]) -> Cells:
        cells = cells_of(values, as_text=name in kinds and kinds[name].field.is_text)
        kind, feature = cells.kind, self.declared.get(name)
        if kind.base in ("text", "bytes"):
            sample = np.ravel(np.array(values[0], object))[:1]
            is_text = all(b"\0" not in word and _is_utf8(word) for word in map(spelling, sample))
            kind = replace(kind, base="text" if is_text else "bytes")
        elif feature or kind.base == "float":
            kind = replace(kind, dtype=feature.dtype if feature else "float32")
        if feature and kind.base != "empty":
            kind = replace(kind, shape=tuple(feature.shape))
        return replace(cells, kind=kind)


def _is_utf8(word: bytes) -> bool:
    return word.decode(errors="ignore").encode() == word
