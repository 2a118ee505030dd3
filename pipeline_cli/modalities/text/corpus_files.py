"""Cuts a text file into lines or paragraphs, a block at a time, with no Python loop over its lines."""

from __future__ import annotations

from collections.abc import Iterator
from typing import IO, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline_cli.core import limits
from pipeline_cli.core.diagnostics import PipeError, refusal
from pipeline_cli.io.locations.compression import open_text
from pipeline_cli.io.tables.arrow import mask_to_arrow, to_numpy, to_text
from pipeline_cli.io.tables.assembly import Chunk
from pipeline_cli.io.tables.cells import CellKind, Cells
from pipeline_cli.sources.reading.table_source import UNDECODED, undecodable

Unit = Literal["line", "paragraph", "file"]

# Small enough to stay in the processor's cache while it is searched and copied.
_BLOCK_CHARACTERS = 2**20
# So many characters at a file's start tell whether it is text in this encoding at all.
_HEAD_CHARACTERS = 256
# The byte order marks of UTF-16, as they read in UTF-8 and in cp1252.
_UTF16_MARKS = ("\udcff\udcfe", "\udcfe\udcff", "ÿþ", "þÿ")


def text_chunks(number: int, file: str, encoding: str, unit: Unit) -> Iterator[Chunk]:
    """The records of the file with this number. One with a byte that does not decode is a bad record."""
    with open_text(file, encoding) as stream:
        block = stream.read(_BLOCK_CHARACTERS).removeprefix("\ufeff")
        # With `on_error: skip`, the lines of such a file would otherwise pass, with a NUL after each letter.
        if block.startswith(_UTF16_MARKS) or block.count("\0", 0, _HEAD_CHARACTERS) > 1:
            raise PipeError(undecodable(file, encoding, 1))
        line = 1
        while True:
            block = _to_end_of_record(block, stream, unit)
            records = _Records(block, unit)
            lines = line + records.first_lines
            faults = {
                records.holding(row): undecodable(file, encoding, line + row, column)
                for row, column in reversed(records.undecoded)
            }
            is_kept = np.ones(len(lines), bool)
            is_kept[list(faults)] = False
            too_long = np.flatnonzero(records.ends - records.starts > limits.TEXT_RECORD_BYTES)
            if too_long.size:
                is_kept[too_long[0] :] = False
            yield Chunk(number, lines[is_kept], {"text": records.cells(is_kept)}, list(reversed(faults.values())))
            if too_long.size:
                raise _too_long(file, int(lines[too_long[0]]), unit)
            line += records.line_breaks
            if not (block := stream.read(_BLOCK_CHARACTERS)):
                return


def _to_end_of_record(block: str, stream: IO[str], unit: Unit) -> str:
    """The block and the rest of its last record. A record that is over the limit is cut just past it."""
    # Of these two, one may be a line's ending, which is no part of the record.
    room = limits.TEXT_RECORD_BYTES + 2
    if unit == "file":
        return block + stream.read(room)
    pieces = [block, stream.readline(room)]
    while unit == "paragraph" and (line := stream.readline(room)):
        pieces.append(line)
        if line.isspace():
            break
        room -= len(line)
    return "".join(pieces)


class _Records:
    """Where the records of a block start and end in its UTF-8 bytes. Lines are numbered from 0 in the block."""

    def __init__(self, block: str, unit: Unit) -> None:
        # The line and the column of the first bad byte of each line that has one.
        self.undecoded: list[tuple[int, int]] = []
        try:
            data = block.encode()
        except UnicodeEncodeError:
            data = block.encode(errors="replace")
            found = enumerate(map(UNDECODED.search, block.split("\n")))
            self.undecoded = [(row, match.start() + 1) for row, match in found if match]
        self._data = pa.py_buffer(data)
        breaks = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n"))
        self.line_breaks = len(breaks)
        starts, ends = np.append(0, breaks + 1), np.append(breaks, len(data))
        has_text = (ends > starts) & ~to_numpy(pc.utf8_is_space(self._strings(np.append(starts, len(data)))))
        if unit == "file":
            self.first_lines = np.zeros(int(has_text.any()), np.int64)
            self.starts, self.ends = self.first_lines, self.first_lines + len(data)
            return
        self.first_lines = last_lines = np.flatnonzero(has_text)
        if unit == "paragraph":
            changes = np.flatnonzero(np.diff(has_text, prepend=False, append=False))
            self.first_lines, last_lines = changes[::2], changes[1::2] - 1
        self.starts, self.ends = starts[self.first_lines], ends[last_lines]

    def holding(self, line: int) -> int:
        """The number of the record that a line with text belongs to."""
        return int(np.searchsorted(self.first_lines, line, side="right")) - 1

    def cells(self, is_kept: np.ndarray) -> Cells:
        """These records, copied end to end."""
        bounds = np.append(0, np.column_stack([self.starts[is_kept], self.ends[is_kept]]))
        # Every second string is what lies between two records.
        texts = self._strings(bounds).filter(mask_to_arrow(np.arange(len(bounds) - 1) % 2 == 1))
        return Cells(to_text(np.arange(len(texts)), texts), CellKind("text"))

    def _strings(self, bounds: np.ndarray) -> pa.Array:
        return pa.Array.from_buffers(pa.large_string(), len(bounds) - 1, [None, pa.py_buffer(bounds), self._data])


def _too_long(file: str, line: int, unit: Unit) -> PipeError:
    message = f"the {unit} is over the limit of {limits.TEXT_RECORD_BYTES:,} bytes for one record"
    hint = "Break it into lines." if unit == "line" else "Read it with `unit: line`."
    return refusal("limit-exceeded", message, file, line, hint=hint)
