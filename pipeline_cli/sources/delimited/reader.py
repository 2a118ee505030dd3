"""Reads CSV files into chunks, parsing and typing their blocks on several threads."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace

import numpy as np

from pipeline_cli.diagnostics import Diagnostic, listing, quoted, refusal
from pipeline_cli.sources.delimited.blocks import Block, parse_block, read_blocks
from pipeline_cli.sources.delimited.cell_types import Rule, type_column
from pipeline_cli.sources.delimited.layout import Layout
from pipeline_cli.tables.assembly import Chunk
from pipeline_cli.tables.cells import Cells, Kind

_THREADS = min(os.cpu_count() or 1, 8)


@dataclass
class CsvReader:
    files: list[str]
    encoding: str
    find_layout: Callable[[str], Layout | None]
    # Is given a column's name, its file's layout, whether it is known to be text, and `Parsed.unpadded`.
    rule_for: Callable[[str, Layout, bool, bool], Rule]
    _first: tuple[str, Layout] | None = None
    # Found while a column still seemed numeric, so they must outlast reading it again as text.
    _strays: dict[str, Diagnostic] = field(default_factory=dict)

    def read_file(self, number: int, kinds: Mapping[str, Kind]) -> Iterator[Chunk]:
        file, nothing = self.files[number], np.zeros(0, np.int64)
        if layout := self.find_layout(file):
            self._match_first(file, layout)
            if layout.decimal is None and self._first:
                layout = replace(layout, decimal=self._first[1].decimal)
            empty = {name: Cells.absent(0) for name in layout.names if name}
            yield Chunk(number, nothing, empty, layout.remarks)
            yield from self._chunks(number, layout, kinds)
        if number == len(self.files) - 1:
            yield Chunk(number, nothing, diagnostics=list(self._strays.values()))

    def _match_first(self, file: str, layout: Layout) -> None:
        self._first = first_file, first = self._first or (file, layout)
        lacking = [name for name in first.names if name and name not in layout.names]
        extra = [name for name in layout.names if name and name not in first.names]
        if lacking or extra:
            parts = [f"{verb} {listing(names)}" for verb, names in (("lacks", lacking), ("adds", extra)) if names]
            message = f"the columns differ from those of {os.path.basename(first_file)}: it {' and '.join(parts)}"
            raise refusal("column-mismatch", message, file, max(layout.head, 1))

    def _chunks(self, number: int, layout: Layout, kinds: Mapping[str, Kind]) -> Iterator[Chunk]:
        waiting: deque[Future[Chunk]] = deque()
        with ThreadPoolExecutor(_THREADS) as threads:
            for block in read_blocks(self.files[number], self.encoding, layout):
                waiting.append(threads.submit(self._chunk, number, block, layout, kinds))
                if len(waiting) > _THREADS:
                    yield waiting.popleft().result()
            while waiting:
                yield waiting.popleft().result()

    def _chunk(self, number: int, block: Block, layout: Layout, kinds: Mapping[str, Kind]) -> Chunk:
        file = self.files[number]
        parsed = parse_block(block, layout, file, self.encoding)
        lines, faults, columns = parsed.lines, parsed.faults, {}
        unwanted = np.zeros(len(lines), bool)
        for place, (name, strings) in enumerate(zip(layout.names, parsed.columns, strict=True), 1):
            if not name or not len(lines):
                continue
            is_text = name in kinds and kinds[name].field.is_text
            rule = self.rule_for(name, layout, is_text, parsed.unpadded)
            typed = type_column(strings, rule)
            columns[name] = typed.cells
            if (row := typed.ambiguous) is not None:
                message = f"{quoted(strings[row].as_py())} in '{name}' is ambiguous in a file with decimal commas"
                raise refusal("bad-value", message, file, int(lines[row]), hint="Set `thousands: '.'` or `decimal`.")
            if (row := typed.stray) is not None:
                self._note_stray(name, strings[row].as_py(), file, int(lines[row]), place)
            if typed.unfit is not None:
                for row in np.flatnonzero(typed.unfit & ~unwanted).tolist():
                    faults.append(_unfit(name, strings[row].as_py(), rule, file, int(lines[row]), place))
                unwanted |= typed.unfit
        if unwanted.any():
            lines, columns = lines[~unwanted], {name: cells.without(unwanted) for name, cells in columns.items()}
        return Chunk(number, lines, columns, sorted(faults, key=lambda fault: fault.line or 0))

    def _note_stray(self, name: str, value: str, file: str, line: int, place: int) -> None:
        message = f"'{name}' looks numeric, but is read as text because of {quoted(value)}"
        hint = "List the value under `missing`, set `decimal` or `thousands`, or declare the column's type."
        self._strays.setdefault(name, Diagnostic("mixed-column", message, file, line, place, hint, "warning"))


def _unfit(name: str, value: str, rule: Rule, file: str, line: int, place: int) -> Diagnostic:
    if not value.strip():
        message = f"'{name}' is empty here, and {rule.dtype} has no missing value"
        return Diagnostic("bad-value", message, file, line, place, "Give the column a `default`, or a float dtype.")
    hint = "Mend the value, list it under `missing`, or change the column's dtype."
    return Diagnostic("bad-value", f"{quoted(value)} in '{name}' is not {rule.dtype}", file, line, place, hint)
