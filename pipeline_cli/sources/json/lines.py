from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

from pipeline_cli import limits
from pipeline_cli.diagnostics import Diagnostic, Mistake, PipeError, alternatives, quoted, refusal
from pipeline_cli.locations.failures import ignoring_bad_data
from pipeline_cli.options import option
from pipeline_cli.schema import Schema
from pipeline_cli.sources.base import Reading
from pipeline_cli.sources.json import layouts, parsing
from pipeline_cli.sources.json.records import (
    ExcessKeys,
    Record,
    Tabulator,
    flat,
    is_wanted_record,
    keys_left_out,
)
from pipeline_cli.sources.reading.declared import DeclaredColumn
from pipeline_cli.sources.reading.parallel import in_threads
from pipeline_cli.sources.reading.text import TextSource
from pipeline_cli.tables.assembly import Chunk
from pipeline_cli.tables.cells import Kind
from pipeline_cli.tables.table import Table

# Python's parser reads the first, so that is short.
_CHUNK_CHARACTERS, _FIRST_CHUNK_CHARACTERS = 2**22, 2**17
_USE_JSON = "Read it with `type: json`."


class _Abandoned(Exception):
    """Ends a reading with nothing stored, so that a later one with `on_error: skip` can go on past the fault."""


class JsonOptions(TextSource):
    columns: dict[str, DeclaredColumn] = option(
        "Types and defaults by key. A key declared as a number may have its numbers in quotes.", {}
    )

    def _outline(self) -> Schema:
        return Schema({name: it.field for name, it in self.columns.items()}, open=True)

    def _declared(self) -> Mapping[str, DeclaredColumn]:
        return self.columns

    def _chunks(self, number: int, file: str, tabulator: Tabulator) -> Iterator[Chunk]:
        from pipeline_cli.sources.json.by_arrow import ArrowParser

        parser = ArrowParser(tabulator)
        blocks = parsing.blocks_of(file, self.encoding, _CHUNK_CHARACTERS, _FIRST_CHUNK_CHARACTERS)
        for (line, text), (table, tried) in in_threads(lambda block: (block, parser.parse(block[1])), blocks):
            if table is None and tried is not tabulator.schema:
                table, _ = parser.parse(text)
            if table is not None and (chunk := parser.chunk(number, file, line, text, table)):
                yield chunk
                continue
            yield (chunk := self._line_by_line(number, file, parsing.lines_in(line, text), tabulator))
            if not chunk.diagnostics:
                parser.learn(text)

    def _line_by_line(self, number: int, file: str, lines: Iterator[tuple[int, str]], tabulator: Tabulator) -> Chunk:
        records: dict[int, Record | Diagnostic] = {}
        for line, text in lines:
            records[line] = self._record(text, file, line)
            if parsing.is_too_long(text) and not tabulator.reading.tolerant:
                raise _Abandoned(records[line])
        return tabulator.chunk(number, file, records)

    def _record(self, text: str, file: str, line: int) -> Record | Diagnostic:
        if parsing.is_too_long(text):
            message = f"the line is over the limit of {limits.JSON_LINE_CHARACTERS:,} characters"
            hint = "If it holds many records, read it with `type: json`." if line == 1 else None
            return Diagnostic("limit-exceeded", message, file, line, hint=hint)
        record = parsing.parse(
            text, file, self.encoding, line, "bad-row", "JSON Lines has one whole object on each line."
        )
        if isinstance(record, dict):
            return flat(record) if text.count("{") > 1 or "[" in text else record
        if isinstance(record, Diagnostic):
            return record
        return Diagnostic("bad-row", f"the line should be an object, but is {quoted(record)}", file, line)

    def _read_files(self, files: list[str], reading: Reading) -> tuple[Table, Sequence[int]]:
        try:
            return self._tabulated(files, reading, None)
        except ExcessKeys:
            return self._tabulated(files, reading, self._excess_keys(files, reading))

    def _excess_keys(self, files: list[str], reading: Reading) -> list[str]:
        counter = Tabulator(self.columns, reading, {}, only_counts=True)
        for number, file in enumerate(files):
            # The pass that follows reports these.
            with ignoring_bad_data(RecursionError, _Abandoned):
                deque(self._chunks(number, file, counter), maxlen=0)
        return counter.excess_keys()

    def _tabulated(self, files: list[str], reading: Reading, excess: list[str] | None) -> tuple[Table, Sequence[int]]:
        passes: list[Tabulator] = []

        def read_file(number: int, kinds: Mapping[str, Kind]) -> Iterator[Chunk]:
            if number == 0:
                passes[:] = [Tabulator(self.columns, reading, kinds, None if excess is None else frozenset(excess))]
            try:
                yield from self._chunks(number, files[number], passes[0])
            except RecursionError:
                raise refusal("limit-exceeded", "the JSON nests too deeply", files[number]) from None
            if number == len(files) - 1:
                self._check_keys(passes[0])
                left_out = [keys_left_out(excess, files[0])] if excess else []
                yield Chunk.remarking(number, *passes[0].warnings(), *left_out)

        try:
            return self._assemble(files, reading, read_file)
        except _Abandoned as abandoned:
            raise PipeError(*abandoned.args) from None

    def _check_keys(self, tabulator: Tabulator) -> None:
        for name in self.columns:
            if tabulator.keys and name not in tabulator.keys and not tabulator.reading.expected:
                hint = alternatives(name, tabulator.keys, "keys")
                raise Mistake("unknown-field", f"no record has the key '{name}'", hint, ("columns", name))


class Jsonl(JsonOptions):
    """One JSON object per line, with one field per key. A nested key is named `outer.inner`."""

    suffixes = (".jsonl", ".ndjson", ".json")

    type: Literal["jsonl"]

    def _chunks(self, number: int, file: str, tabulator: Tabulator) -> Iterator[Chunk]:
        first = parsing.first_lines(file, self.encoding)
        if parsing.is_one_value(first) and not parsing.is_too_long(first[0][1]):
            line, text = first[0]
            value = parsing.parse(text, file, self.encoding, line, "bad-row")
            is_array = text.lstrip().startswith("[")
            if isinstance(value, list) or (len(first) > 1 and (is_array or text.rstrip().endswith(("{", "[")))):
                what = "a JSON array" if is_array else "one object on several lines"
                raise refusal("bad-file", f"this is {what}, not JSON Lines", file, line, hint=_USE_JSON)
            if isinstance(value, dict) and not is_wanted_record(value, tabulator.reading.expected):
                if orient := layouts.evident_orient(value):
                    message = f"this is a table in pandas' layout '{orient}', not JSON Lines"
                    raise refusal("bad-file", message, file, line, hint=_USE_JSON)
                if layouts.may_be_several(value):
                    message = "the file's only line is read as one record, but may hold several"
                    hint = "If so, read it with `type: json`."
                    yield Chunk.remarking(number, Diagnostic("one-record", message, file, line, None, hint, "warning"))
        yield from super()._chunks(number, file, tabulator)
