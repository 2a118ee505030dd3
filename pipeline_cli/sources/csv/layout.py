"""Works out from a file's first lines its delimiter, its title rows, its header and its decimal mark."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import IO

from pipeline_cli import limits
from pipeline_cli.diagnostics import Diagnostic, PipeError, refusal
from pipeline_cli.sources.csv.quotes import runs_away, split_lines, swallowed_rows, swallows, too_long, unclosed
from pipeline_cli.sources.reading.text import UNDECODED, undecodable
from pipeline_cli.tables.markers import MISSING
from pipeline_cli.wording import counted, listing

_DELIMITERS = "\t;|,"
_SAMPLE_CHARACTERS, _SAMPLE_ROWS, _MOST_TITLE_ROWS = 2**20, 200, 30
_NUMBER = re.compile(r"[-+]?\d*[.,]?\d+([eE][-+]?\d+)?")
_AMOUNT = re.compile(r"[^\w.,]{0,4}(\d[\d.,]*)[^\w.,]{0,4}")
_SCORE_OF_ONE_COLUMN, _LEAST_SCORE_IF_FIRST_ROW_IS_CUT = 0.4, 0.41
_YEARS = range(1800, 2200)
_GROUPED = r"[-+]?[1-9]\d{{0,2}}(?:[{0}]\d{{3}})+"


@dataclass(frozen=True)
class Layout:
    delimiter: str
    # An empty name is a column past the header's end, which must stay empty.
    names: tuple[str, ...]
    # Lines before the first record.
    lines_above: int
    # None where a semicolon file has shown neither mark yet.
    decimal: str | None
    remarks: tuple[Diagnostic, ...] = ()
    # False where a quote is an ordinary character.
    quoting: bool = True


@dataclass(frozen=True)
class _Row:
    cells: list[str]
    line: int
    last_line: int
    after_blank: bool

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))

    @property
    def numbers(self) -> int:
        return sum(bool(_NUMBER.fullmatch(cell)) for cell in self.cells)


def find_layout(
    file: str,
    open_text: Callable[[str], IO[str]],
    *,
    encoding: str,
    delimiter: str | None = None,
    decimal: str | None = None,
    skip_rows: int | None = None,
    names: Sequence[str] | None = None,
    optional: Sequence[str] = (),
    quoting: bool = True,
    footer: int = 0,
) -> Layout | None:
    """None for a file with no rows. Of the `optional` names, a file with no header may lack the first or all."""
    with open_text(file) as text:
        skipped, lines = _sample(text, skip_rows or 0, file)
    if lines and "\0" in lines[0]:
        raise PipeError(undecodable(file, encoding, skipped + 1))
    readings = {
        mark: _without_footer_notes(_rows(lines, mark, skipped, quoting), footer) for mark in delimiter or _DELIMITERS
    }
    fitting = [mark for mark, rows in readings.items() if names and rows and _usual_width(rows) == len(names) > 1]
    delimiter = max(fitting or readings, key=lambda mark: _delimiter_score(readings[mark], mark))
    if not (rows := readings[delimiter]):
        return None
    width = _usual_width(rows)
    start = 0 if skip_rows is not None else _first_row(rows, width, has_header=names is None)
    first, remarks = rows[start], []
    for row in rows[: start + 1]:
        if row.last_line > row.line and runs_away(lines[row.line - skipped - 1 : row.last_line - skipped], delimiter):
            raise unclosed(file, row.line)
    if start:
        remarks.append(_title_remark(rows, start, file))
    if names is None or (first.filled > len(names) / 2 and set(first.cells) - {""} <= set(names)):
        if UNDECODED.search("".join(first.cells)):
            raise PipeError(undecodable(file, encoding, first.line))
        records, lines_above = rows[start + 1 :], first.last_line
        if swallows(first.cells, delimiter):
            remarks.append(swallowed_rows(file, first.line, first.last_line))
        columns = _header(first, records, file, remarks)
    else:
        records, lines_above = rows[start:], first.line - 1
        columns = _given_names(names, optional, width, file, first.line)
    if records and all(len(row.cells) > len(columns) and not any(row.cells[len(columns) :]) for row in records):
        columns += [""] * (_usual_width(records) - len(columns))
    return Layout(
        delimiter, tuple(columns), lines_above, decimal or _decimal(records, delimiter), tuple(remarks), quoting
    )


def _sample(text: IO[str], skip_rows: int, file: str) -> tuple[int, list[str]]:
    """How many lines were skipped, and the first of those that follow."""
    skipped, size = 0, 0
    lines: list[str] = []
    while size < _SAMPLE_CHARACTERS and (line := text.readline(limits.CSV_FIELD_BYTES + 1)):
        if len(line) > limits.CSV_FIELD_BYTES:
            if any(map(str.strip, lines)):
                break
            raise too_long(file, skipped + len(lines) + 1, quoting=False)
        if skipped < skip_rows:
            skipped += 1
        else:
            lines.append(line)
            size += len(line)
    return skipped, lines


def _without_footer_notes(rows: list[_Row], footer: int) -> list[_Row]:
    """In a short file, the notes of a footer could outnumber the table's rows."""
    if not footer or not rows or len(rows) == _SAMPLE_ROWS:
        return rows
    body = rows[:-footer] or rows[:1]
    width = max(len(row.cells) for row in body)
    return body + [row for row in rows[len(body) :] if len(row.cells) >= width]


def _rows(lines: list[str], delimiter: str, skipped: int, quoting: bool) -> list[_Row]:
    reader = split_lines(lines, delimiter, quoting=quoting)
    rows: list[_Row] = []
    line, after_blank = 1, False
    for raw in reader:
        cells = [cell.removeprefix("\ufeff").strip() for cell in raw]
        if any(cells):
            rows.append(_Row(cells, skipped + line, skipped + reader.line_num, after_blank))
        if len(rows) == _SAMPLE_ROWS:
            break
        line, after_blank = reader.line_num + 1, not any(cells)
    return rows


def _usual_width(rows: list[_Row]) -> int:
    widths = Counter(len(row.cells) for row in rows)
    return max(widths, key=lambda width: (widths[width], width))


def _delimiter_score(rows: list[_Row], delimiter: str) -> tuple[float, ...]:
    """Highest for the delimiter that cuts the most rows, the header included, into the same few cells."""
    wide = [row for row in rows if len(row.cells) > 1]
    if not wide:
        return (_SCORE_OF_ONE_COLUMN, delimiter == ",")
    width = _usual_width(wide)
    even = [row for row in wide if len(row.cells) == width]
    share = len(even) / len(rows)
    # Cutting decimal commas gives even rows as well, but no header to go with them.
    has_header = any(not row.numbers for row in even[:_MOST_TITLE_ROWS]) or rows[0] is even[0]
    if not has_header:
        share *= 0.3
    if len(rows[0].cells) > 1:
        share = max(share, _LEAST_SCORE_IF_FIRST_ROW_IS_CUT)
    return (share, delimiter != ",", width)


def _first_row(rows: list[_Row], width: int, *, has_header: bool) -> int:
    """The index of the row that follows any title."""
    full = max((row.filled for row in rows if len(row.cells) == width), default=0)

    def could_start(row: _Row) -> bool:
        return len(row.cells) == width and (row.filled * 2 > full or not row.cells[0] or not has_header)

    start = next((index for index, row in enumerate(rows[:_MOST_TITLE_ROWS]) if could_start(row)), 0)
    if not has_header:
        return start if all(row.filled == 1 for row in rows[:start]) else 0
    if start + 2 < len(rows) and rows[start + 1].after_blank and not rows[start + 2].after_blank:
        # A title that happens to be as wide as the table stands apart from a header over numbers.
        is_named = all(cell and cell not in MISSING for cell in rows[start + 1].cells)
        if is_named and could_start(rows[start + 1]) and _heads_numbers(rows, start + 1):
            return start + 1
    if start and not rows[start - 1].numbers and not _heads_numbers(rows, start):
        # A header that does not match its rows must be reported, not taken for a title.
        above, first = rows[start - 1], rows[start]
        is_record = first.numbers > 0 and not _is_series(first.cells)
        is_close = not first.after_blank and abs(len(above.cells) - width) <= 1
        if (above.filled > 1 and (is_record or is_close)) or (is_record and is_close and len(above.cells) == width):
            return start - 1
    return start


def _heads_numbers(rows: list[_Row], index: int) -> bool:
    return not rows[index].numbers and any(row.numbers for row in rows[index + 1 :])


def _is_series(cells: list[str]) -> bool:
    """Whether the numbers among the cells count up, as a header's years do."""
    counting = [int(cell) for cell in cells if cell.isdecimal() and len(cell) < 9]
    return len(counting) > 1 and counting[0] in (0, *_YEARS) and all(b > a for a, b in itertools.pairwise(counting))


def _title_remark(rows: list[_Row], start: int, file: str) -> Diagnostic:
    """A warning where the title could as well be the header."""
    first, above = rows[start], rows[start - 1]
    is_evident = first.after_blank or _heads_numbers(rows, start) or first.numbers or len(first.cells) > 2
    is_sure = is_evident and above.filled < len(first.cells)
    message = f"took {counted(start, 'row')} above line {first.line} for a title"
    hint = "`skip_rows` settles this, or in text `delimiter`."
    return Diagnostic("title-rows", message, file, hint=hint, severity="note" if is_sure else "warning")


def _header(row: _Row, records: list[_Row], file: str, remarks: list[Diagnostic]) -> list[str]:
    cells = list(row.cells)
    used = max((index + 1 for record in records for index, cell in enumerate(record.cells) if cell), default=0)
    while len(cells) > used and not cells[-1]:
        cells.pop()
    names: list[str] = []
    taken = set(cells)
    for number, cell in enumerate(cells, 1):
        name = cell or f"column_{number}"
        if name in names or (not cell and name in taken):
            name = next(f"{name}_{n}" for n in itertools.count(2) if f"{name}_{n}" not in taken)
        if name != cell:
            cause = f"repeats the name '{cell}'" if cell else "has no name"
            remarks.append(Diagnostic("header", f"column {number} {cause}, and is '{name}'", file, severity="note"))
        names.append(name)
        taken.add(name)
    if records and row.numbers and row.numbers >= max(record.numbers for record in records) and not _is_series(cells):
        hint = "If the file has no header, list its columns under `names`."
        message = f"the header looks like a record: {listing(cells, 5)}"
        remarks.append(Diagnostic("numeric-header", message, file, row.line, hint=hint, severity="warning"))
    return names


def _given_names(names: Sequence[str], optional: Sequence[str], width: int, file: str, line: int) -> list[str]:
    """A run's new data may lack its target, which is the first of `optional`, or all of those."""
    target = optional[:1]
    for lacking in (target, optional):
        present = [name for name in names if name not in lacking]
        if width == len(present):
            return present
    if width < len(names):
        raise refusal("column-mismatch", f"the rows have {width} cells, but `names` lists {len(names)}", file, line)
    return list(names)


def _decimal(records: list[_Row], delimiter: str) -> str | None:
    if delimiter != ";":
        return "."
    cells = [cell for row in records for cell in row.cells]

    def shows(mark: str, cells: list[str]) -> bool:
        marked = re.compile(rf"[-+]?[\d.,]*\d[{mark}]\d+([eE][-+]?\d+)?")
        grouped = re.compile(_GROUPED.format(mark))
        return any(marked.fullmatch(cell) and cell.count(mark) == 1 and not grouped.fullmatch(cell) for cell in cells)

    if shows(",", cells):
        return ","
    if shows(".", cells):
        return "."
    if any("," in cell and _NUMBER.fullmatch(cell) for cell in cells):
        return ","
    amounts = [found[1] for cell in cells if (found := _AMOUNT.fullmatch(cell))]
    return next((mark for mark in ",." if shows(mark, amounts)), None)
