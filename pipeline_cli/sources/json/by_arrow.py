"""Parses blocks of JSON Lines quickly with Arrow, as long as they have the keys and types of earlier blocks.

Python's parser reads a source's first block, and any block that has a fault, a new key or another type. It says what
is wrong and where, and so it decides what the records are. This gives the same cells, or none.
"""

from __future__ import annotations

import contextlib
import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.json

from pipeline_cli.core import limits
from pipeline_cli.core.fields import FLOAT64_WHOLE, UNKNOWN
from pipeline_cli.io.tables.arrow import filled, to_numpy, to_text
from pipeline_cli.io.tables.assembly import Chunk
from pipeline_cli.io.tables.cells import CellKind, Cells
from pipeline_cli.io.tables.columns import Text
from pipeline_cli.sources.json.object_lists import as_json_texts, is_object_list
from pipeline_cli.sources.json.records import JsonTabulator

# Arrow makes a column of every key, however rare.
_MOST_CELLS = 2**25
# In bytes. To search texts of this mean length for repeats is slow, so it is done only if the first ones have some.
_LONG_TEXT = 200
_TEXTS_SAMPLED = 256


class _MayDiffer(Exception):
    """Python's parser might give other cells."""


@dataclass(frozen=True)
class ArrowParser:
    """Parses blocks with the schema that the tabulator has seen so far."""

    tabulator: JsonTabulator

    def learn(self, text: str) -> None:
        """Widens the schema by a block that Python's parser has read."""
        tabulator = self.tabulator
        if tabulator.only_counts or tabulator.left_out or len(tabulator.key_counts) > limits.JSON_RARE_KEYS:
            tabulator.arrow_schema = None
        elif len(tabulator.key_counts) * text.count("\n") <= _MOST_CELLS:
            with contextlib.suppress(pa.ArrowException, _MayDiffer):
                found = pa.schema(
                    field if is_object_list(field.type) else (field.name, _without_timestamps(field.type))
                    for field in _read(text.encode(), None).schema
                )
                tabulator.arrow_schema = pa.unify_schemas(
                    [tabulator.arrow_schema or found, found], promote_options="permissive"
                )

    def parse(self, text: str) -> tuple[pa.Table | None, pa.Schema | None]:
        """The table if there is one, and the schema that was tried. Any thread may call it."""
        schema = self.tabulator.arrow_schema
        if not schema:
            return None, schema
        with contextlib.suppress(pa.ArrowException, UnicodeError, _MayDiffer):
            data = text.encode()
            lines = _object_lines(data)
            if lines and lines * len(self.tabulator.key_counts) <= _MOST_CELLS:
                table = _read(data, schema)
                table.validate(full=True)
                if len(table) == lines:
                    return _with_objects_as_text(table, data), schema
        return None, schema

    def chunk(self, number: int, file: str, first_line: int, text: str, table: pa.Table) -> Chunk | None:
        lines, tabulator = np.arange(first_line, first_line + len(table)), self.tabulator
        try:
            leaves = list(self._leaves(table.schema.names, [column.chunk(0) for column in table.columns], "", text))
            arrays = dict(leaves)
            if len(arrays) < len(leaves) or not arrays.keys() <= tabulator.key_counts.keys():
                return None
            absent = {name: pa.nulls(len(table)) for name in tabulator.declared if name in tabulator.kinds}
            columns = {name: self._cells(name, array) for name, array in (absent | arrays).items()}
        except _MayDiffer:
            return None
        tabulator.count(Counter({name: len(array) - array.null_count for name, array in arrays.items()}), len(table))
        for name, array in arrays.items():
            if array.type == pa.string() and not tabulator.has_seen_words(name):
                tabulator.note_types(name, array.to_pylist(), file, lines.tolist())
        return Chunk(number, lines, columns)

    def _leaves(
        self, names: list[str], arrays: list[pa.Array], prefix: str, text: str
    ) -> Iterator[tuple[str, pa.Array]]:
        for name, array in zip(names, arrays, strict=True):
            if not pa.types.is_struct(array.type):
                yield prefix + name, array
                continue
            # To Arrow, an object that is null is absent. To Python, it is one more key.
            is_new = array.null_count and prefix + name not in self.tabulator.kinds
            spellings = "|".join(re.escape(json.dumps(name, ensure_ascii=ascii)) for ascii in (True, False))
            if is_new and re.search(rf"({spellings})\s*:\s*null", text):
                raise _MayDiffer
            yield from self._leaves(array.type.names, array.flatten(), f"{prefix}{name}.", text)

    def _cells(self, name: str, array: pa.Array) -> Cells:
        tabulator, values = self.tabulator, array
        declared, expected = tabulator.declared.get(name), tabulator.reading.expected.get(name, UNKNOWN)
        while pa.types.is_list(values.type):
            values = values.flatten()
        may_be_text = declared and (declared.read_as == "string" or isinstance(declared.default, str))
        is_spelled = (may_be_text or tabulator.is_text(name)) and values.type != pa.string()
        # A large float may have been a whole number that it cannot hold.
        if values.type == pa.float64() and (is_spelled or (np.abs(filled(values)) >= FLOAT64_WHOLE).any()):
            raise _MayDiffer
        if not (declared or is_spelled) and array.null_count < len(array):
            if array.type == pa.string() and (expected.is_text or not expected.dtype):
                return Cells(_text(array), CellKind("text"))
            if array.type == pa.list_(pa.string()) and (lists := _text_lists(array)):
                return lists
            if array.type in (pa.bool_(), pa.int64(), pa.float64()):
                return Cells.of_numbers(filled(array), to_numpy(array.is_null()))
            if values.type in (pa.int64(), pa.float64()) and _is_even(array, values):
                return Cells.of_numbers(to_numpy(values).reshape(len(array), -1))
        cells = tabulator.cells(name, array.to_pylist())
        if not isinstance(cells, Cells):
            raise _MayDiffer
        return cells


def _read(data: bytes, schema: pa.Schema | None) -> pa.Table:
    options = pa.json.ParseOptions(schema, unexpected_field_behavior="error" if schema else "infer")
    return pa.json.read_json(pa.BufferReader(data), pa.json.ReadOptions(False, len(data) + 1), options)


def _with_objects_as_text(table: pa.Table, data: bytes) -> pa.Table:
    for place, field in enumerate(table.schema):
        if is_object_list(field.type):
            if (texts := as_json_texts(table.column(place).chunk(0), data)) is None:
                raise _MayDiffer
            table = table.set_column(place, field.name, pa.chunked_array([texts]))
    return table


def _text(array: pa.Array) -> Text:
    first = array[:_TEXTS_SAMPLED]
    if array.nbytes > _LONG_TEXT * len(array) and not array.null_count and len(first.unique()) == len(first):
        return to_text(np.arange(len(array)), array)
    encoded = array.dictionary_encode(null_encoding="encode")
    return to_text(to_numpy(encoded.indices), encoded.dictionary)


def _text_lists(lists: pa.Array) -> Cells | None:
    """None if a list is empty, or anything is null."""
    values, lengths = lists.flatten(), filled(lists.value_lengths())
    if values.null_count or not lengths.all():
        return None
    text = _text(values)
    if lengths.min() == lengths.max():
        return Cells(text.recoded(text.codes.reshape(len(lists), -1)), CellKind("text", (int(lengths[0]),)))
    return Cells(np.split(text.words(text.codes), np.cumsum(lengths)[:-1]), CellKind("text", (None,)))


def _object_lines(data: bytes) -> int:
    """How many lines there are, or 0 unless each is in braces. Arrow would let an object run over two."""
    codes = np.frombuffer(data, np.uint8, len(data) - data.endswith(b"\n"))
    breaks = np.flatnonzero(codes == ord("\n"))
    starts, ends = np.r_[0, breaks + 1], np.r_[breaks, len(codes)]
    if not 2 <= (ends - starts).min() <= (ends - starts).max() < limits.JSON_LINE_CHARACTERS:
        return 0
    is_braced = (codes[starts] == ord("{")).all() and (codes[ends - 1] == ord("}")).all()
    return len(starts) if is_braced else 0


def _without_timestamps(kind: pa.DataType) -> pa.DataType:
    """With text where Arrow saw times."""
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, _without_timestamps(field.type)) for field in kind])
    if pa.types.is_list(kind):
        inner = _without_timestamps(kind.value_type)
        if pa.types.is_struct(inner):
            raise _MayDiffer
        return pa.list_(inner)
    return pa.string() if pa.types.is_timestamp(kind) else kind


def _is_even(lists: pa.Array, values: pa.Array) -> bool:
    if lists.null_count or values.null_count or lists.type.value_type != values.type:
        return False
    lengths = to_numpy(lists.value_lengths())
    return bool(lengths.min() == lengths.max() > 0)
