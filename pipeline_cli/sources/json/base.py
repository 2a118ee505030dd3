"""The base class of the sources whose records are JSON objects, or Python dicts like them."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Mapping, Sequence

from pipeline_cli.core import limits
from pipeline_cli.core.diagnostics import Diagnostic, PipeError, SpecError, refusal
from pipeline_cli.core.options import option
from pipeline_cli.core.wording import alternatives, quoted
from pipeline_cli.io.locations.failures import ignoring_bad_data
from pipeline_cli.io.tables.assembly import Chunk
from pipeline_cli.io.tables.cells import CellKind
from pipeline_cli.io.tables.table import Table
from pipeline_cli.sources.base import ReadContext
from pipeline_cli.sources.json import parsing
from pipeline_cli.sources.json.records import ExcessKeys, JsonTabulator, Record, flat, keys_left_out
from pipeline_cli.sources.reading.declared import DeclaredColumn
from pipeline_cli.sources.reading.parallel import in_threads
from pipeline_cli.sources.reading.reshaping import ReshapingSource
from pipeline_cli.sources.reading.table_source import TextSource

_CHUNK_CHARACTERS = 2**22
# The first chunk is short, since Python's slower parser reads it.
_FIRST_CHUNK_CHARACTERS = 2**17


class _Abandoned(Exception):
    """Ends a reading with nothing stored, so that a later one with `on_error: skip` can go on past the fault."""


class JsonSource(ReshapingSource, TextSource):
    """Makes a column of each key. It reads a JSON object from each line, unless a subclass has its own `_chunks`."""

    columns: dict[str, DeclaredColumn] = option(
        "Types and defaults by key. A key declared as a number may have its numbers in quotes.", {}
    )

    def _declared(self) -> Mapping[str, DeclaredColumn]:
        return self.columns

    def _chunks(self, number: int, file: str, tabulator: JsonTabulator) -> Iterator[Chunk]:
        from pipeline_cli.sources.json.by_arrow import ArrowParser

        parser = ArrowParser(tabulator)
        blocks = parsing.blocks_of(file, self.encoding, _CHUNK_CHARACTERS, _FIRST_CHUNK_CHARACTERS)
        for (line, text), (table, tried) in in_threads(lambda block: (block, parser.parse(block[1])), blocks):
            # The threads run ahead, so the schema may have grown since they tried it.
            if table is None and tried != tabulator.arrow_schema:
                table, _ = parser.parse(text)
            if table is not None and (chunk := parser.chunk(number, file, line, text, table)):
                yield chunk
                continue
            chunk = self._line_by_line(number, file, parsing.lines_in(line, text), tabulator)
            yield chunk
            if not chunk.diagnostics:
                parser.learn(text)

    def _line_by_line(
        self, number: int, file: str, lines: Iterator[tuple[int, str]], tabulator: JsonTabulator
    ) -> Chunk:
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

    def read_files(self, files: list[str], context: ReadContext) -> tuple[Table, Sequence[int]]:
        try:
            return self._tabulated(files, context, None)
        except ExcessKeys:
            return self._tabulated(files, context, self._excess_keys(files, context))

    def _excess_keys(self, files: list[str], context: ReadContext) -> list[str]:
        counter = JsonTabulator(self.columns, context, {}, only_counts=True)
        for number, file in enumerate(files):
            # The pass that follows reports these.
            with ignoring_bad_data(RecursionError, _Abandoned):
                deque(self._chunks(number, file, counter), maxlen=0)
        return counter.excess_keys()

    def _tabulated(
        self, files: list[str], context: ReadContext, excess: list[str] | None
    ) -> tuple[Table, Sequence[int]]:
        left_out = None if excess is None else frozenset(excess)
        tabulator: JsonTabulator

        def read_file(number: int, kinds: Mapping[str, CellKind]) -> Iterator[Chunk]:
            nonlocal tabulator
            # The files are read again if a type widens.
            if number == 0:
                tabulator = JsonTabulator(self.columns, context, kinds, left_out)
            try:
                yield from self._chunks(number, files[number], tabulator)
            except RecursionError:
                raise refusal("limit-exceeded", "the JSON nests too deeply", files[number]) from None
            if number == len(files) - 1:
                self._check_keys(tabulator)
                warnings = list(tabulator.warnings())
                if excess:
                    warnings.append(keys_left_out(excess, files[0]))
                yield Chunk.of_diagnostics(number, *warnings)

        try:
            return self.assemble(files, context, read_file)
        except _Abandoned as abandoned:
            raise PipeError(*abandoned.args) from None

    def _check_keys(self, tabulator: JsonTabulator) -> None:
        for name in self.columns:
            if tabulator.key_counts and name not in tabulator.key_counts and not tabulator.reading.expected:
                hint = alternatives(name, tabulator.key_counts, "keys")
                raise SpecError("unknown-field", f"no record has the key '{name}'", hint, ("columns", name))
