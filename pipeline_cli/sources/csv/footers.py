"""Leaves out the last rows of a file, before they are parsed."""

from __future__ import annotations

import itertools
import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from pipeline_cli.core.diagnostics import Diagnostic, PipeError
from pipeline_cli.core.edits import Edit
from pipeline_cli.core.wording import counted, listing
from pipeline_cli.io.tables.arrow import strings_to_arrow
from pipeline_cli.io.tables.assembly import Chunk
from pipeline_cli.sources.csv.blocks import PADDING, Block
from pipeline_cli.sources.csv.cell_types import ColumnRule, type_column
from pipeline_cli.sources.csv.layout import Layout
from pipeline_cli.sources.csv.quotes import record_pattern, split_lines
from pipeline_cli.sources.csv.totals import totals_label


@dataclass
class Footer:
    """The rows at the end of one file that `skip_footer` leaves out."""

    rows: int
    file: str
    layout: Layout
    # Set only for a run's new data, which may have no footer. A last row that fits these rules is kept as a record.
    rules: Mapping[str, ColumnRule] | None
    _left_out: list[int] = field(default_factory=list)

    def removed_from(self, blocks: Iterable[Block]) -> Iterator[Block]:
        if not self.rows:
            yield from blocks
            return
        # The last blocks wait here, each with its count of rows, until enough rows follow them to fill the footer.
        held: deque[tuple[Block, int]] = deque()
        try:
            for block in blocks:
                held.append((block, len(list(itertools.islice(self._records(block), self.rows)))))
                while sum(count for _, count in held) - held[0][1] >= self.rows:
                    yield held.popleft()[0]
        except PipeError:
            yield from (block for block, _ in held)
            raise
        later = sum(count for _, count in held)
        for block, count in held:
            later -= count
            yield self._emptied(block, self.rows - later)

    def _records(self, block: Block) -> Iterator[re.Match[bytes]]:
        """The rows that are not empty."""
        delimiter = self.layout.delimiter
        pattern = record_pattern(delimiter.encode()) if self.layout.quoting else rb".*\n"
        quote = '"' if self.layout.quoting else ""
        nothing = (PADDING + delimiter + "\n" + quote).encode()
        return (record for record in re.finditer(pattern, block.data) if record[0].strip(nothing))

    def _emptied(self, block: Block, rows: int) -> Block:
        """With empty lines for the footer's share of its last rows, so that other lines keep their numbers."""
        pieces, end, line = [], 0, block.line
        for record in deque(self._records(block), min(rows, block.line_count)):
            if self.rules is None or not self._is_record(record[0].decode(), self.rules):
                line += block.data.count(b"\n", end, record.start())
                self._left_out.append(line)
                newlines = b"\n" * record[0].count(b"\n")
                pieces += [block.data[end : record.start()], newlines]
                end, line = record.end(), line + len(newlines)
        return replace(block, data=b"".join([*pieces, block.data[end:]]))

    def _is_record(self, text: str, rules: Mapping[str, ColumnRule]) -> bool:
        names, row = self.layout.names, next(split_lines([text], self.layout.delimiter, quoting=self.layout.quoting))
        cells = [cell.strip() for cell in row]
        if len(cells) != len(names) or totals_label(cells):
            return False
        if len(cells) > 2 and not any(cells[1:]) and re.search(r"[^\W\d]\S* |:", cells[0]):
            return False
        return not any(_is_word(cell, rules[name]) for name, cell in zip(names, cells, strict=True) if name in rules)

    def handle_totals(self, last: Chunk, totals: int | None) -> Chunk:
        """The file's last chunk, with a warning for the row that holds totals, or without it if it is the footer."""
        if totals is None:
            return last
        line, from_end = int(last.lines[totals]), len(last.lines) - totals
        if self.rules is not None and len(self._left_out) + from_end <= self.rows:
            self._left_out.append(line)
            return last.without(np.arange(len(last.lines)) == totals)
        rows = len(self._left_out) + from_end + len(_faults_at_end(last))
        message = "this row looks like totals, but is read as a record"
        hint = f"Leave it out with `skip_footer: {rows}`."
        fix = Edit("set", ("source", "skip_footer"), rows, is_sure=False)
        warning = Diagnostic("totals-row", message, self.file, line, hint=hint, severity="warning", fix=fix)
        return replace(last, diagnostics=[*last.diagnostics, warning])

    def remarks(self) -> list[Diagnostic]:
        """What became of the footer in new data."""
        if self.rules is None or not self.rows:
            return []
        lines = sorted(self._left_out)
        if lines:
            noun = "line" if len(lines) == 1 else "lines"
            message = f"left out {counted(len(lines), 'row')} as a footer, on {noun} {listing(lines)}"
        else:
            message = f"`skip_footer: {self.rows}` left nothing out, since this file ends in records"
        return [Diagnostic("footer", message, self.file, severity="note")]


def _is_word(cell: str, rule: ColumnRule) -> bool:
    """Whether the cell holds letters where its column holds numbers or booleans."""
    if rule.dtype == "string" or not any(map(str.isalpha, cell)):
        return False
    dtypes = ("float64", "bool")
    typed = (type_column(strings_to_arrow([cell]), replace(rule, dtype=dtype)) for dtype in dtypes)
    return all(one.unfit is not None and one.unfit[0] for one in typed)


def _faults_at_end(last: Chunk) -> list[Diagnostic]:
    end = int(last.lines[-1]) if len(last.lines) else 0
    return [found for found in last.diagnostics if found.severity == "error" and (found.line or 0) > end]


def with_footer_hint(last: Chunk) -> Chunk:
    """Bad rows that follow a file's last good one may be its footer."""
    faults = set(_faults_at_end(last))
    if not faults or len(faults) > len(last.lines):
        return last
    hint = "`skip_footer` leaves out totals and notes at the end of a file."
    found = [replace(fault, hint=f"{fault.hint} {hint}") if fault in faults else fault for fault in last.diagnostics]
    return replace(last, diagnostics=found)
