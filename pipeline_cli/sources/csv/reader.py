"""Reads CSV files into chunks, parsing and typing their blocks on several threads."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import IO

import numpy as np
import pyarrow as pa

from pipeline_cli.core.diagnostics import Diagnostic, PipeError, refusal
from pipeline_cli.core.wording import listing, quoted
from pipeline_cli.io.locations.failures import FILE_ERRORS
from pipeline_cli.io.tables.assembly import Chunk
from pipeline_cli.io.tables.cells import CellKind, Cells
from pipeline_cli.io.tables.numerals import marks_hint
from pipeline_cli.sources.csv.blocks import Block, ParsedBlock, above, parse_block, read_blocks
from pipeline_cli.sources.csv.cell_types import ColumnRule, type_column
from pipeline_cli.sources.csv.footers import Footer, with_footer_hint
from pipeline_cli.sources.csv.layout import Layout
from pipeline_cli.sources.csv.mixtures import Mixture, find_mixture
from pipeline_cli.sources.csv.totals import Sums, find_totals
from pipeline_cli.sources.reading.parallel import in_threads

# Working out the fix for a value is slow, and only the first few are shown.
_FAULTS_EXPLAINED = 25


@dataclass(frozen=True)
class _Part:
    """What one block gave."""

    chunk: Chunk
    parsed: ParsedBlock
    mixtures: dict[str, Mixture]
    # What ends the file after these records.
    failure: PipeError | None = None


@dataclass
class CsvReader:
    """One reading of a source's CSV files. `read_file` gives each file's chunks."""

    files: list[str]
    open_text: Callable[[str], IO[str]]
    encoding: str
    find_layout: Callable[[str], Layout | None]
    rule_for: Callable[[str, Layout], ColumnRule]
    footer_rows: int = 0
    # The columns that a run needs, if these files are its new data.
    expected: Collection[str] = ()
    _first: tuple[str, Layout] | None = None
    _mixtures: dict[str, Mixture] = field(default_factory=dict)

    def read_file(self, number: int, kinds: Mapping[str, CellKind]) -> Iterator[Chunk]:
        file = self.files[number]
        if number == 0:
            self._mixtures = {}
        if layout := self.find_layout(file):
            self._match_first(file, layout)
            if layout.decimal is None and self._first:
                layout = replace(layout, decimal=self._first[1].decimal)
            empty = {name: Cells.absent(0) for name in layout.names if name}
            yield Chunk(number, np.zeros(0, np.int64), empty, layout.remarks)
            yield from self._chunks(number, layout, kinds)
        if number == len(self.files) - 1:
            warnings = [mixture.warning for mixture in self._mixtures.values() if mixture.warning]
            yield Chunk.of_diagnostics(number, *warnings)

    def _match_first(self, file: str, layout: Layout) -> None:
        self._first = self._first or (file, layout)
        first_file, first = self._first
        lacking = [name for name in first.names if name and name not in layout.names]
        extra = [name for name in layout.names if name and name not in first.names]
        if lacking or extra:
            parts = [f"{verb} {listing(names)}" for verb, names in (("lacks", lacking), ("adds", extra)) if names]
            message = f"the columns differ from those of {os.path.basename(first_file)}: it {' and '.join(parts)}"
            raise refusal("column-mismatch", message, file, max(layout.lines_above, 1))

    def _chunks(self, number: int, layout: Layout, kinds: Mapping[str, CellKind]) -> Iterator[Chunk]:
        """Each chunk waits for the next, since the last one may end in totals."""
        file, sums = self.files[number], Sums()
        rules = {name: self.rule_for(name, layout) for name in layout.names if name in self.expected}
        footer = Footer(self.footer_rows, file, layout, rules if self.expected else None)
        blocks = footer.removed_from(read_blocks(file, self.open_text, layout))
        held: _Part | None = None
        try:
            for part in in_threads(lambda block: self._part_before_failure(number, block, layout, kinds), blocks):
                if not len(part.chunk.lines) and not part.chunk.diagnostics and not part.failure:
                    continue
                sums.add(part.chunk.columns)
                for name, mixture in part.mixtures.items():
                    self._mixtures[name] = self._mixtures.get(name, Mixture()).plus(mixture)
                if held:
                    yield held.chunk
                held = part
                if part.failure:
                    raise part.failure
        except (PipeError, *FILE_ERRORS):
            if held:
                yield held.chunk
            raise
        if held:
            totals = find_totals(held.chunk, held.parsed, layout, sums)
            yield footer.handle_totals(with_footer_hint(held.chunk), totals)
        yield Chunk.of_diagnostics(number, *footer.remarks())

    def _part_before_failure(self, number: int, block: Block, layout: Layout, kinds: Mapping[str, CellKind]) -> _Part:
        """`on_error: skip` says that a file is lost from a line on, so the records above it must be kept."""
        try:
            return self._part(number, block, layout, kinds)
        except PipeError as error:
            line = error.diagnostics[0].line or 0
            if line <= block.line:
                raise
            start = above(block, line, layout)
            if not start.data:
                raise
            part = self._part_before_failure(number, start, layout, kinds)
            return replace(part, failure=part.failure or error)

    def _part(self, number: int, block: Block, layout: Layout, kinds: Mapping[str, CellKind]) -> _Part:
        file = self.files[number]
        parsed = parse_block(block, layout, file, self.encoding)
        lines, found, columns, mixtures = parsed.lines, list(parsed.diagnostics), {}, {}
        unwanted = np.zeros(len(lines), bool)
        for place, (name, strings) in enumerate(zip(layout.names, parsed.columns, strict=True), 1):
            if not name or not len(lines):
                continue
            rule = replace(self.rule_for(name, layout), unpadded=parsed.unpadded)
            is_text = name in kinds and kinds[name].field.is_text
            typed = type_column(strings, replace(rule, dtype="string") if is_text else rule)
            columns[name] = typed.cells
            if (row := typed.ambiguous) is not None:
                message = f"{quoted(strings[row].as_py())} in '{name}' is ambiguous in a file with decimal commas"
                raise refusal("bad-value", message, file, int(lines[row]), hint="Set `thousands: '.'` or `decimal`.")
            if typed.cells.kind.base == "text" and not self._mixtures.get(name, Mixture()).is_text:
                mixtures[name] = find_mixture(name, strings, rule, file, lines, place)
            if typed.unfit is not None:
                for row in np.flatnonzero(typed.unfit & ~unwanted).tolist():
                    found.append(_unfit(name, strings.slice(row, 1), rule, file, int(lines[row]), place, len(found)))
                unwanted |= typed.unfit
        chunk = Chunk(number, lines, columns, sorted(found, key=lambda fault: fault.line or 0))
        return _Part(chunk.without(unwanted), parsed, mixtures)


def _unfit(name: str, cell: pa.Array, rule: ColumnRule, file: str, line: int, place: int, earlier: int) -> Diagnostic:
    """`earlier` counts the block's faults so far."""
    value = cell[0].as_py()
    if not value.strip():
        message = f"'{name}' is empty here, and {rule.dtype} has no missing value"
        return Diagnostic("bad-value", message, file, line, place, "Give the column a `default`, or a float dtype.")
    hint = "Mend the value, list it under `missing`, or change the column's dtype."
    if earlier < _FAULTS_EXPLAINED and rule.dtype != "bool":
        hint = marks_hint(cell, rule.decimal, rule.thousands) or hint
    return Diagnostic("bad-value", f"{quoted(value)} in '{name}' is not {rule.dtype}", file, line, place, hint)
