"""Works out from a file's first lines its delimiter, its title rows, its header and its decimal mark."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import IO

from pipeline_cli.core import limits
from pipeline_cli.core.diagnostics import Diagnostic, PipeError, refusal
from pipeline_cli.core.edits import Edit
from pipeline_cli.core.wording import counted, listing
from pipeline_cli.io.tables.markers import MISSING
from pipeline_cli.sources.csv.escapes import Backslashes, refuse_escaped_quotes
from pipeline_cli.sources.csv.headers import MOST_LEVELS, count_levels, joined_names
from pipeline_cli.sources.csv.quotes import runs_away, split_lines, swallowed_rows, swallows, too_long, unclosed
from pipeline_cli.sources.finding.stand_ins import START_LENGTH, stand_in
from pipeline_cli.sources.reading.table_source import UNDECODED, undecodable

_DELIMITERS = "\t;|,"
# The start of a file from which its layout is judged ends at whichever of these comes first.
_SAMPLE_CHARACTERS = 2**20
_SAMPLE_ROWS = 200
# A header is not looked for below this row.
_MOST_TITLE_ROWS = 30
# Enough for the rows of the sample, if their values have a few lines each.
_LINES_UNESCAPED = 2000
_NUMBER = re.compile(r"[-+]?\d*[.,]?\d+([eE][-+]?\d+)?")
_AMOUNT = re.compile(r"[^\w.,]{0,4}(\d[\d.,]*)[^\w.,]{0,4}")
# A delimiter scores the share of rows that it cuts evenly. One that cuts none scores this, as a file of one column.
_SCORE_OF_ONE_COLUMN = 0.4
# One that cuts the first row beats that, however uneven the rest.
_LEAST_SCORE_IF_FIRST_ROW_IS_CUT = 0.41
_YEARS = range(1800, 2200)
_GROUPED = r"[-+]?[1-9]\d{{0,2}}(?:[{0}]\d{{3}})+"


@dataclass(frozen=True)
class Layout:
    """How one CSV file is written: its delimiter, its columns' names, and where its records start."""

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
    # How to rewrite the records as standard CSV, where they are not.
    escapes: Backslashes | None = None
    # Whether an escaped quote is an error, since the spec does not say what to make of one.
    refuses_escapes: bool = False
    # The columns that a workbook keeps as text, whatever their cells look like.
    text_columns: frozenset[str] = frozenset()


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
    header_rows: int | None = None,
    needed: Collection[str] = (),
    optional: Sequence[str] = (),
    quoting: bool = True,
    escape: str | None = "none",
    footer: int = 0,
) -> Layout | None:
    """None for a file with no rows.

    For a run's new data, `needed` are the columns that it must have. Of the `optional` ones, a file with no header may
    lack the first or all.
    """
    with open_text(file) as text:
        start_of_file, skipped, lines = _sample(text, skip_rows or 0, file)
    if lines and "\0" in lines[0]:
        raise PipeError(undecodable(file, encoding, skipped + 1))

    def find_delimiter(*, is_escaped: bool) -> tuple[str, list[_Row]]:
        readings = {}
        for mark in delimiter or _DELIMITERS:
            standard = _unescaped(lines[:_LINES_UNESCAPED], mark, quoting) if is_escaped else lines
            readings[mark] = _without_footer_notes(_rows(standard, mark, skipped, quoting or is_escaped), footer)
        fitting = [mark for mark, rows in readings.items() if names and rows and _usual_width(rows) == len(names) > 1]
        best = max(fitting or readings, key=lambda mark: _delimiter_score(readings[mark], mark))
        return best, readings[best]

    refuses_escapes = quoting and escape is None
    if refuses_escapes and any('\\"' in line for line in lines):
        # Such quotes could mislead the search for the delimiter and the header.
        refuse_escaped_quotes(_encoded(lines), find_delimiter(is_escaped=True)[0].encode(), file, skipped + 1)
    delimiter, rows = find_delimiter(is_escaped=escape == "backslash")
    # In a file with no header, the first record may hold HTML.
    starts_with_record = rows and not skipped and len(rows[0].cells) == len(names or ()) > 1
    if not starts_with_record and (cause := stand_in(start_of_file, file, is_csv=True)):
        raise PipeError(cause)
    if not rows:
        return None
    escapes = Backslashes(delimiter.encode(), quoting) if escape == "backslash" else None
    if escapes:
        lines, quoting = _unescaped(lines[:_LINES_UNESCAPED], delimiter, quoting), True
    width = _usual_width(rows)
    start = 0 if skip_rows is not None else _first_row(rows, width, has_header=names is None)
    if skip_rows is None and names is None and header_rows != 1:
        start = _top_of_header(rows, start)
    first, remarks = rows[start], []
    for row in rows[: start + 1]:
        if row.last_line > row.line and runs_away(lines[row.line - skipped - 1 : row.last_line - skipped], delimiter):
            raise unclosed(file, row.line)
    if start:
        remarks.append(_title_remark(rows, start, file))
    if names is None or (first.filled > len(names) / 2 and set(first.cells) - {""} <= set(names)):
        header, records = _header_and_records(rows[start:], 1 if names else header_rows, needed, file)
        if UNDECODED.search("".join(header.cells)):
            raise PipeError(undecodable(file, encoding, first.line))
        if swallows(first.cells, delimiter):
            remarks.append(swallowed_rows(file, first.line, first.last_line))
        columns, lines_above = _header(header, records, file, remarks), header.last_line
    else:
        records, lines_above = rows[start:], first.line - 1
        columns = _given_names(names, optional, width, file, first.line)
    if records and all(len(row.cells) > len(columns) and not any(row.cells[len(columns) :]) for row in records):
        columns += [""] * (_usual_width(records) - len(columns))
    decimal = decimal or _decimal(records, delimiter)
    return Layout(delimiter, tuple(columns), lines_above, decimal, tuple(remarks), quoting, escapes, refuses_escapes)


def _encoded(lines: list[str]) -> bytes:
    return ("".join(lines).removesuffix("\n") + "\n").encode(errors="surrogateescape")


def _unescaped(lines: list[str], delimiter: str, quoting: bool) -> list[str]:
    standard = Backslashes(delimiter.encode(), quoting).standard(_encoded(lines))
    return [line.decode(errors="surrogateescape") for line in standard.splitlines(keepends=True)]


def _top_of_header(rows: list[_Row], start: int) -> int:
    """A row of groups has few cells, so it may have been taken for a title."""
    for top in range(max(start - MOST_LEVELS + 1, 0), start):
        is_joined = rows[top].filled > 1 and not any(row.after_blank for row in rows[top + 1 : start + 1])
        if is_joined and top + count_levels([row.cells for row in rows[top:]]) > start:
            return top
    return start


def _header_and_records(
    rows: list[_Row], levels: int | None, needed: Collection[str], file: str
) -> tuple[_Row, list[_Row]]:
    """The header as one row, and the rows below it. Raises PipeError if it has several, and `levels` is None."""
    cells = [row.cells for row in rows]
    found = count_levels(cells) if levels is None or needed else levels
    if needed:
        # A run's new data need not be laid out as its own was.
        counts = (levels or found, found, 1)
        levels = next((count for count in counts if set(needed) <= set(joined_names(cells, count)[0])), levels)
    if levels is None and found > 1:
        message = f"the header seems to have {found} rows: line {rows[1].line} has {listing(cells[1], 5)}"
        hint = f"Set `header_rows: {found}` to join them into names, or `header_rows: 1` if that line is a record."
        fix = Edit("set", ("source", "header_rows"), found, is_sure=False)
        raise refusal("header-rows", message, file, rows[0].line, hint=hint, fix=fix)
    if levels in (None, 1):
        return rows[0], rows[1:]
    names, taken = joined_names(cells, levels)
    return replace(rows[0], cells=names, last_line=rows[:taken][-1].last_line), rows[taken:]


def _sample(text: IO[str], skip_rows: int, file: str) -> tuple[str, int, list[str]]:
    """The start of the text, how many lines were skipped, and the first of those that follow."""
    start, skipped, size = "", 0, 0
    lines: list[str] = []
    while size < _SAMPLE_CHARACTERS and (line := text.readline(limits.CSV_FIELD_BYTES + 1)):
        if len(line) > limits.CSV_FIELD_BYTES:
            if any(map(str.strip, lines)):
                break
            raise too_long(file, skipped + len(lines) + 1, quoting=False)
        if len(start) < START_LENGTH:
            start += line
        if skipped < skip_rows:
            skipped += 1
        else:
            lines.append(line)
            size += len(line)
    return start, skipped, lines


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
            message = f"column {number} {cause}, and is '{name}'"
            hint = "If the next row is more of the header, set `header_rows`." if cell else None
            remarks.append(Diagnostic("header", message, file, hint=hint, severity="note"))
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
