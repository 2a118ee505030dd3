"""A program that turns one sheet of a workbook into CSV text, with one line for each of its rows.

calamine lays a sheet out as one block of memory, from its first cell to its last, so a tiny file can ask for gigabytes.
This program therefore runs in a process of its own, whose memory is limited. To start quickly, it imports nothing of
pipeline_cli.

Its argument is a request in JSON, and its input is the workbook. It prints a report in JSON on one line, then the text.
"""

from __future__ import annotations

import contextlib
import csv
import datetime
import io
import json
import re
import sys
import unicodedata
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any
from xml.etree import ElementTree

# Stands for a line break inside a cell. Unicode reserves it for such uses.
BREAK = "\ufdd1"
_BREAKS = str.maketrans({"\n": BREAK, "\r": None, "\0": None})
# Text that would be read as a number or a boolean in a CSV file. Not "inf", which is how pandas saves infinity.
_RETYPED = re.compile(r"\s*([-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|true|false)\s*", re.IGNORECASE)
# A cell that follows more empty rows or columns than this is a stray one, and no part of the table.
_MOST_EMPTY_ROWS = 10_000
_MOST_EMPTY_COLUMNS = 500
_ODS = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
# The row and column of the first cell and of the last, from 0.
Area = tuple[tuple[int, int], tuple[int, int]]


@dataclass
class SheetColumn:
    """What the CSV text does not tell of a column's cells. Lines count from 1."""

    first_line: int
    # The last line whose cell is no text.
    last_number: int = 0
    # The line and value of each text cell that looks like a number or a boolean.
    lookalikes: list[tuple[int, str]] = field(default_factory=list)
    # How many other text cells there are.
    words: int = 0
    # The first line of a cell that lies far below the rows before it.
    far_line: int = 0


def main() -> None:
    request = json.loads(sys.argv[1])
    _limit_memory(request["memory"])
    import python_calamine as calamine

    data, text = sys.stdin.buffer.read(), io.TextIOWrapper(io.BytesIO(), "utf-8", "replace", newline="")
    try:
        report = _extract(calamine.CalamineWorkbook.from_filelike(io.BytesIO(data)), data, request, text)
    except (calamine.CalamineError, zipfile.BadZipFile, ElementTree.ParseError) as error:
        report = {"error": str(error)}
    sys.stdout.buffer.write(json.dumps(report).encode() + b"\n")
    sys.stdout.buffer.write(text.detach().getbuffer())


def _limit_memory(size: int) -> None:
    # Windows has no such limits, and the limit that this process inherited may be lower already.
    with contextlib.suppress(ImportError, ValueError, OSError):
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_AS, (size, size))


def _extract(book: Any, data: bytes, request: dict[str, Any], text: io.TextIOWrapper) -> dict[str, Any]:
    """Writes the first of the wanted sheets that holds anything. The report has no `title` if none does."""
    titles = _wanted_titles(book, request["sheet"], request["takes_only_sheet"])
    report = {"sheets": book.sheet_names, "wanted": titles}
    for title in titles:
        sheet = book.get_sheet_by_name(title)
        if not sheet.height:
            continue
        # Blank rows above the first cell are given, and blank columns before it are not.
        rows = sheet.iter_rows()
        if not request["as_csv"]:
            rows = _with_merged_cells(rows, sheet.merged_cell_ranges or _merged_in_ods(data, title), sheet.start[1])
        columns = _write(rows, text)
        stray = None if request["as_csv"] else _stray_cell(columns, sheet.start[1])
        return report | {"title": title, "stray": stray, "columns": [(at, vars(it)) for at, it in columns.items()]}
    return report


def _wanted_titles(book: Any, name: str | None, takes_only_sheet: bool) -> list[str]:
    import python_calamine as calamine

    def plain(title: str) -> str:
        return unicodedata.normalize("NFC", title).strip()

    visible = [
        sheet.name
        for sheet in book.sheets_metadata
        if sheet.typ == calamine.SheetTypeEnum.WorkSheet and sheet.visible == calamine.SheetVisibleEnum.Visible
    ]
    if name is None or (takes_only_sheet and len(visible) == 1 and name not in book.sheet_names):
        return visible
    return [title for title in sorted(book.sheet_names, key=lambda it: it != name) if plain(title) == plain(name)][:1]


def _with_merged_cells(rows: Iterable[list[Any]], merged: Iterable[Area], first_column: int) -> Iterator[list[Any]]:
    """Gives each cell of a merged area the value of its first. Empty rows stay empty, and a title stays one cell."""
    starting = defaultdict(list)
    for (top, left), (bottom, right) in merged:
        if left >= first_column:
            starting[top].append((bottom, left - first_column, right - first_column + 1))
    areas: list[tuple[int, int, int, Any]] = []
    for number, row in enumerate(rows):
        areas = [area for area in areas if area[0] >= number]
        if areas or number in starting:
            filled = len(row) - row.count("")
            for bottom, left, end in starting.get(number, ()):
                is_title = left == 0 and end > 1 and filled == 1
                if left < len(row) and row[left] != "" and not is_title:
                    areas.append((bottom, left, min(end, len(row)), row[left]))
            for _, left, end, value in areas if filled else ():
                row[left:end] = [value] * (end - left)
        yield row


def _merged_in_ods(data: bytes, title: str) -> Iterator[Area]:
    """calamine gives the merged areas of Excel's formats alone."""
    if not data.startswith(b"PK"):
        return
    with zipfile.ZipFile(io.BytesIO(data)) as parts:
        content = parts.read("content.xml") if "content.xml" in parts.namelist() else b""
    if b"-spanned" not in content:
        return

    def count(element: ElementTree.Element, what: str) -> int:
        return int(element.get(f"{_ODS}number-{what}", 1))

    sheet, row = None, 0
    for event, element in ElementTree.iterparse(io.BytesIO(content), ("start", "end")):
        if event == "start" and element.tag == f"{_ODS}table":
            sheet, row = element.get(f"{_ODS}name"), 0
        elif event == "end" and element.tag == f"{_ODS}table-row":
            column = 0
            for cell in element if sheet == title else ():
                height, width = count(cell, "rows-spanned"), count(cell, "columns-spanned")
                if height > 1 or width > 1:
                    yield (row, column), (row + height - 1, column + width - 1)
                column += count(cell, "columns-repeated")
            row += count(element, "rows-repeated")
            element.clear()


def _write(rows: Iterable[list[Any]], text: io.TextIOWrapper) -> dict[int, SheetColumn]:
    """Returns the columns that hold anything, by their places in the rows."""
    writer = csv.writer(text, lineterminator="\n")
    columns: dict[int, SheetColumn] = {}
    previous = 0
    for line, row in enumerate(rows, 1):
        if row.count("") == len(row):
            text.write("\n")
            continue
        is_far = previous and line - previous > _MOST_EMPTY_ROWS
        previous = line
        for place, value in enumerate(row):
            if value == "":
                continue
            column = columns.get(place) or columns.setdefault(place, SheetColumn(line))
            if is_far and not column.far_line:
                column.far_line = line
            if not isinstance(value, str):
                column.last_number = line
                row[place] = _spelt(value)
                continue
            if _RETYPED.fullmatch(value):
                column.lookalikes.append((line, value.strip()))
            else:
                column.words += 1
            if not value.isprintable():
                row[place] = value.translate(_BREAKS)
        writer.writerow(row)
    return columns


def _stray_cell(columns: dict[int, SheetColumn], first_column: int) -> tuple[int, int] | None:
    """The line and column, from 1, of a cell that lies far from the table."""
    previous = 0
    for place, column in sorted(columns.items()):
        if column.far_line or place - previous > _MOST_EMPTY_COLUMNS:
            return column.far_line or column.first_line, first_column + place + 1
        previous = place
    return None


def _spelt(value: Any) -> object:
    if isinstance(value, datetime.timedelta):
        value = value.total_seconds()
    if isinstance(value, float):
        return int(value) if value.is_integer() and abs(value) <= 2**53 else value
    return str(value).upper() if isinstance(value, bool) else value


if __name__ == "__main__":
    main()
