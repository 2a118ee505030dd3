"""Cuts a CSV file into blocks of whole records, and has Arrow parse each into columns of strings."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from pipeline_cli.core import limits
from pipeline_cli.core.diagnostics import Diagnostic
from pipeline_cli.io.tables.arrow import mask_to_arrow, to_numpy
from pipeline_cli.sources.csv import quotes
from pipeline_cli.sources.csv.escapes import refuse_escaped_quotes
from pipeline_cli.sources.csv.layout import Layout
from pipeline_cli.sources.reading.table_source import UNDECODED, undecodable

BLOCK_CHARACTERS = 2**22
PADDING = " \t\u00a0"
# Stands in for undecodable bytes while Arrow finds their cell. Unicode reserves it for such uses.
_UNDECODED_MARK = "\ufdd0"


@dataclass(frozen=True)
class Block:
    """A run of whole records from a CSV file, not yet parsed."""

    data: bytes
    # The number of its first line in the file.
    line: int
    line_count: int
    # Whether it may hold `_UNDECODED_MARK`.
    undecoded: bool


@dataclass(frozen=True)
class ParsedBlock:
    """A block as columns of strings, with the line of each row."""

    columns: list[pa.Array]
    lines: np.ndarray
    # The errors are rows left out.
    diagnostics: list[Diagnostic]
    # Whether spaces around unquoted values are gone, so that any that remain were quoted.
    unpadded: bool


def read_blocks(file: str, open_text: Callable[[str], IO[str]], layout: Layout) -> Iterator[Block]:
    line, rest, undecoded = layout.lines_above + 1, b"", False
    with open_text(file) as text:
        for _ in range(layout.lines_above):
            text.readline()
        while True:
            piece = text.read(BLOCK_CHARACTERS)
            try:
                data = rest + piece.encode()
            except UnicodeEncodeError:
                data, undecoded = rest + UNDECODED.sub(_UNDECODED_MARK, piece).encode(), True
            is_last = len(piece) < BLOCK_CHARACTERS
            if is_last and data and not data.endswith(b"\n"):
                data += b"\n"
            if layout.refuses_escapes:
                refuse_escaped_quotes(data, layout.delimiter.encode(), file, line)
            end = layout.escapes.end_of_records(data) if layout.escapes else _end_of_whole_records(data, layout)
            if end:
                count = int(np.count_nonzero(np.frombuffer(data, np.uint8, end) == ord("\n")))
                records = layout.escapes.standard(data[:end]) if layout.escapes else data[:end]
                yield Block(records, line, count, undecoded)
                line += count
            rest = data[end:]
            if len(rest) > limits.CSV_FIELD_BYTES:
                raise quotes.too_long(file, line, layout.quoting)
            if is_last:
                break
    if rest:
        raise quotes.unclosed(file, line)


def above(block: Block, line: int, layout: Layout) -> Block:
    """The block's whole records before the line."""
    newlines = np.flatnonzero(np.frombuffer(block.data, np.uint8) == ord("\n"))
    data = block.data[: newlines[line - block.line - 1] + 1]
    data = data[: _end_of_whole_records(data, layout)]
    return replace(block, data=data, line_count=data.count(b"\n"))


def _end_of_whole_records(data: bytes, layout: Layout) -> int:
    end, delimiter = data.rfind(b"\n") + 1, layout.delimiter.encode()
    quote = data.rfind(b'"', 0, end) if layout.quoting else -1
    # A quote after an ordinary character cannot open a value, so the last newline is outside of any.
    if quote < 0 or (quote and data[quote - 1 : quote] not in b'"\n \t' + delimiter):
        return end
    return quotes.end_of_records(data, delimiter, end)


def parse_block(block: Block, layout: Layout, file: str, encoding: str) -> ParsedBlock:
    data, delimiter, unpadded = block.data, layout.delimiter.encode(), False
    if layout.quoting:
        data, unpadded = quotes.for_arrow(data, delimiter)
    columns, ragged = _split(data, layout)
    line_counts = np.ones(len(columns[0]) + len(ragged), np.int64)
    is_even = np.ones(len(line_counts), bool)
    is_even[[row.number - 1 for row in ragged]] = False
    if len(line_counts) != block.line_count:
        quotes.refuse_runaways(data, delimiter, file, block.line)
        line_counts[is_even] += sum(to_numpy(pc.count_substring(column, "\n")) for column in columns)
        line_counts[~is_even] += np.array([row.text.count("\n") for row in ragged], np.int64)
    lines = block.line + np.cumsum(line_counts) - line_counts
    faults = []
    for row in ragged:
        if row.text.strip(PADDING + layout.delimiter):
            line, text = int(lines[row.number - 1]), row.text if layout.quoting else ""
            fault = _ragged(file, line, row.actual_columns, row.expected_columns, text)
            if f"\\{layout.delimiter}" in row.text and not layout.escapes:
                hint = "If a backslash keeps a delimiter in its value, set `escape: backslash`."
                fault = replace(fault, hint=hint, fix=quotes.BACKSLASH_ESCAPES)
            faults.append(fault)
    lines, line_counts = lines[is_even], line_counts[is_even]
    if (at := quotes.first_swallowing(columns, line_counts > 1, layout.delimiter)) is not None:
        faults.append(quotes.swallowed_rows(file, int(lines[at]), int(lines[at] + line_counts[at] - 1)))
    unwanted = _blank_rows(columns)
    for number, (name, column) in enumerate(zip(layout.names, columns, strict=True), 1):
        if len(data) > limits.CSV_FIELD_BYTES:
            is_too_long = to_numpy(pc.binary_length(column)) > limits.CSV_FIELD_BYTES
            if is_too_long.any():
                raise quotes.too_long(file, int(lines[np.argmax(is_too_long)]), layout.quoting)
        if block.undecoded:
            bad = to_numpy(pc.match_substring(column, _UNDECODED_MARK)) & ~unwanted
            faults += [undecodable(file, encoding, int(line), number) for line in lines[bad]]
            unwanted |= bad
        if not name:
            bad = ~_is_blank(column) & ~unwanted
            faults += [_ragged(file, int(line), number, layout.names.index("")) for line in lines[bad]]
            unwanted |= bad
    if unwanted.any():
        kept = mask_to_arrow(~unwanted)
        columns, lines = [column.filter(kept) for column in columns], lines[~unwanted]
    return ParsedBlock(columns, lines, faults, unpadded)


def _split(data: bytes, layout: Layout) -> tuple[list[pa.Array], list[pa.csv.InvalidRow]]:
    ragged: list[pa.csv.InvalidRow] = []
    names = [str(number) for number in range(len(layout.names))]

    def note_ragged(row: pa.csv.InvalidRow) -> str:
        ragged.append(row)
        return "skip"

    table = pa.csv.read_csv(
        pa.BufferReader(data),
        pa.csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names),
        pa.csv.ParseOptions(
            delimiter=layout.delimiter,
            quote_char='"' if layout.quoting else False,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=note_ragged,
        ),
        pa.csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, pa.string())),
    )
    return [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns], ragged


def _ragged(file: str, line: int, cells: int, columns: int, quoted_text: str = "") -> Diagnostic:
    hint, fix = "Mend the row, or leave such rows out with `on_error: skip`.", None
    noun = "cell" if cells == 1 else "cells"
    message = f"this row has {cells} {noun}, but the table has {columns} columns"
    if '"' in quoted_text:
        hint, fix = f"{hint} {quotes.PLAIN_QUOTES}", quotes.NO_QUOTES
    if more_lines := quoted_text.count("\n"):
        message += f", and a quote carries it on to line {line + more_lines}"
    return Diagnostic("bad-row", message, file, line, min(cells, columns) + 1, hint, fix=fix)


def _is_blank(column: pa.Array) -> np.ndarray:
    return to_numpy(pc.binary_length(pc.utf8_trim(column, PADDING))) == 0


def _blank_rows(columns: list[pa.Array]) -> np.ndarray:
    blank = _is_blank(columns[0])
    for column in columns[1:]:
        if not blank.any():
            break
        blank[blank] = _is_blank(column.filter(mask_to_arrow(blank)))
    return blank
