"""Finds where CSV's quoted values start and end, and tells a stray quote that swallows the rows after it."""

from __future__ import annotations

import csv
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline_cli.core import limits
from pipeline_cli.core.diagnostics import Diagnostic, PipeError, refusal
from pipeline_cli.core.edits import Edit
from pipeline_cli.core.wording import size_text
from pipeline_cli.io.tables.arrow import mask_to_arrow, to_numpy
from pipeline_cli.io.tables.markers import MISSING

PLAIN_QUOTES = (
    "If quotes are ordinary characters in this file, set `quote: none`. "
    "If a backslash escapes them, set `escape: backslash`."
)
# Both are guesses, since only the file's author knows what its quotes and backslashes mean.
NO_QUOTES = Edit("set", ("source", "quote"), "none", is_sure=False)
BACKSLASH_ESCAPES = Edit("set", ("source", "escape"), "backslash", is_sure=False)
# Groups are atomic, since possessive quantifiers match wrongly before Python 3.11.5.
QUOTED = rb'"(?>[^"]*(?:""[^"]*)*)"'
_NUMBER = re.compile(r"[-+]?\d[\d.,:/-]*")
# The delimiters that sentences hold.
_PUNCTUATION = ",; "


def too_long(file: str, line: int, quoting: bool) -> PipeError:
    message = f"this record is over the limit of {size_text(limits.CSV_FIELD_BYTES)}"
    if not quoting:
        return refusal("limit-exceeded", message, file, line)
    message += ", or has a quote that never closes"
    return refusal("limit-exceeded", message, file, line, hint=PLAIN_QUOTES, fix=NO_QUOTES)


def unclosed(file: str, line: int) -> PipeError:
    hint = f'{PLAIN_QUOTES} Or else close it, or write the value in quotes with its own quotes doubled: "5"" pipe".'
    return refusal("bad-row", "a quote opens in this record and does not close", file, line, hint=hint, fix=NO_QUOTES)


def swallowed_rows(file: str, line: int, last_line: int) -> Diagnostic:
    message = f"a quote makes one record of lines {line} to {last_line}, which look like rows of their own"
    return Diagnostic("stray-quote", message, file, line, hint=PLAIN_QUOTES, severity="warning", fix=NO_QUOTES)


def record_pattern(delimiter: bytes) -> bytes:
    """One record with its newline."""
    mark, pad = re.escape(delimiter), padding(delimiter)
    cell = rb'(?>%s%s[^%s\n]*|(?!%s")[^%s\n]*)' % (pad, QUOTED, mark, pad, mark)
    return rb'(?>[^"\n]*\n|%s(?:%s%s)*\n)' % (cell, mark, cell)


def end_of_records(data: bytes, delimiter: bytes, end: int) -> int:
    """Where the last whole record before `end`, which follows a newline, ends."""
    characters = np.frombuffer(data, np.uint8, end)
    places = np.flatnonzero(characters == ord('"'))
    # For a quote at the very start, this takes the final newline.
    before = characters[places[::2] - 1]
    if ((before == delimiter[0]) | (before == ord("\n")) | (before == ord('"'))).all():
        # Every other quote opens a value or doubles a quote, so counting them tells what is inside a value.
        newlines = np.flatnonzero(characters == ord("\n"))
        outside = newlines[np.searchsorted(places, newlines) % 2 == 0]
        return int(outside[-1]) + 1 if len(outside) else 0
    return end_of_matches(record_pattern(delimiter), data[:end], 0)


def end_of_matches(record: bytes, data: bytes, position: int) -> int:
    """Where the run of records that match the pattern from this position on ends."""
    # `re` holds memory for each repeat of a group, so the records are matched 64 at a time.
    some_records = re.compile(rb"%s{1,64}" % record)
    while found := some_records.match(data, position):
        position = found.end()
    return position


def split_lines(lines: Sequence[str], delimiter: str, *, quoting: bool = True, strict: bool = False) -> Any:
    """A `csv.reader`, for the few rows that are looked at before Arrow parses them."""
    csv.field_size_limit(max(csv.field_size_limit(), 2**31 - 1))
    quote = '"' if quoting else None
    return csv.reader(lines, delimiter=delimiter, quotechar=quote, skipinitialspace=delimiter != " ", strict=strict)


def padding(delimiter: bytes) -> bytes:
    """The pattern of the spaces that may stand around a value."""
    return b"(?>[%s]*)" % b" \t".replace(delimiter, b"")


def for_arrow(data: bytes, delimiter: bytes) -> tuple[bytes, bool]:
    """The data as Arrow must be given it, and whether that took the spaces from around unquoted values."""
    if b'"' not in data:
        return data, False
    # Arrow neither skips a space before a quote nor says which values were quoted.
    pads = [pad for pad in (b" ", b"\t") if pad != delimiter and pad in data]
    unpadded = any(pad + b'"' in data or b'"' + pad in data for pad in pads)
    if unpadded:
        mark, pad = re.escape(delimiter), padding(delimiter)
        data = re.sub(rb"(?<![^%s\n])%s(%s|[^%s\n]*?)%s(?=[%s\n])" % (mark, pad, QUOTED, mark, pad, mark), rb"\1", data)
    if unpadded or (b"\\" in data and b'\\"' in data):
        data = _keep_stray_quotes(data, delimiter)
    return data, unpadded


def _keep_stray_quotes(data: bytes, delimiter: bytes) -> bytes:
    """A value such as "Weird Al" Yankovic is not a quoted one, but Arrow would drop its quotes."""

    def kept(value: re.Match[bytes]) -> bytes:
        is_stray = value[1] and delimiter not in value[0] and b"\n" not in value[0]
        return b'"%s"' % value[0].replace(b'"', b'""') if is_stray else value[0]

    mark = re.escape(delimiter)
    return re.sub(rb"(?<![^%s\n])%s([^%s\n]*)" % (mark, QUOTED, mark), kept, data)


def refuse_runaways(data: bytes, delimiter: bytes, file: str, line: int) -> None:
    """A quote left open is closed by the next one, in the middle of a cell, and swallows the records between."""
    for value in re.finditer(rb"(?<![^%s\n])%s" % (re.escape(delimiter), QUOTED), data):
        if data[value.end() : value.end() + 1] not in b"\n" + delimiter and b"\n" in value[0]:
            raise unclosed(file, line + data.count(b"\n", 0, value.start()))


def runs_away(lines: Sequence[str], delimiter: str) -> bool:
    """Whether the record on these lines has a quote that is left open, or is closed in the middle of a cell."""
    tight = [re.sub(r'" +', '"', line) if delimiter != " " else line for line in lines]
    try:
        list(split_lines(tight, delimiter, strict=True))
    except csv.Error:
        return True
    return False


def first_swallowing(columns: Sequence[pa.Array], is_long: np.ndarray, delimiter: str) -> int | None:
    """The first of the records of several lines that is rows, joined by two stray quotes."""
    if not is_long.any():
        return None
    columns = [column.filter(mask_to_arrow(is_long)) for column in columns]
    held = sum(to_numpy(pc.count_substring(column, delimiter)) for column in columns)
    is_suspect = np.asarray(held >= max(len(columns) - 1, 1))
    records = zip(*(column.filter(mask_to_arrow(is_suspect)).to_pylist() for column in columns), strict=True)
    found = [
        (int(row), cells)
        for row, cells in zip(np.flatnonzero(is_long)[is_suspect], records, strict=True)
        if swallows(cells, delimiter)
    ]
    if delimiter in _PUNCTUATION and len(found) * 2 < is_long.sum():
        # Among many true values of several lines, one may have its commas in the right places by chance.
        found = [(row, cells) for row, cells in found if any(map(_NUMBER.fullmatch, cells))]
    return found[0][0] if found else None


def swallows(cells: Sequence[str], delimiter: str) -> bool:
    """Whether the record's lines, cut at every delimiter, are rows as wide as it is and like it in kind."""
    rows: list[list[str]] = [[]]
    for cell in cells:
        if "\n" not in cell:
            rows[-1].append(cell)
            continue
        first, *rest = [line.split(delimiter) for line in cell.split("\n")]
        rows[-1] += first
        rows += rest
    rows = [row for row in rows if any(map(str.strip, row))]
    even = [row for row in rows if len(row) == len(cells)]
    if len(even) < 2 or len(even) * 2 <= len(rows):
        return False
    others = [place for place, cell in enumerate(cells) if cell.strip() and "\n" not in cell]
    if others and sum(any(row[place].strip() for place in others) for row in even) < 2:
        return False
    if delimiter not in _PUNCTUATION:
        return True
    if numbers := [place for place in others if _NUMBER.fullmatch(cells[place].strip())]:
        below = [row[place].strip() for row in even for place in numbers]
        return all(cell in MISSING or _NUMBER.fullmatch(cell) for cell in below)
    # In a sentence, a space follows each comma.
    return any(cell.count(delimiter) > cell.count(f"{delimiter} ") for cell in cells if "\n" in cell)
