"""A sheet of a workbook as CSV text with one line for each of its rows, for the CSV reader to type."""

from __future__ import annotations

import csv
import datetime
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any

from pipeline_cli.accents import composed
from pipeline_cli.diagnostics import Diagnostic, PipeError, refusal
from pipeline_cli.locations.archives.zips import Zip
from pipeline_cli.locations.compression import seekable_content
from pipeline_cli.wording import alternatives, listing

# Stands for a line break inside a cell. Unicode reserves it for such uses.
BREAK = "\ufdd1"
_BREAKS = str.maketrans({"\n": BREAK, "\r": None, "\0": None})
_ENCRYPTED = "EncryptedPackage".encode("utf-16-le")


@dataclass(frozen=True)
class Sheet:
    text: str
    remarks: list[Diagnostic]

    def open(self) -> IO[str]:
        return io.StringIO(self.text)


def read_sheet(file: str, name: str | None, *, takes_only_sheet: bool) -> Sheet:
    """With no name, the first that is visible and holds anything. Raises PipeError or one of FILE_ERRORS.

    With `takes_only_sheet`, a workbook's only visible sheet stands in for a named one that it lacks.
    """
    import python_calamine as calamine

    content = seekable_content(file)
    data = content.read(0, content.size)
    # Opening it as a zip refuses a workbook that expands past the limit.
    parts = Zip(file, content) if data.startswith(b"PK") else None
    try:
        book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(data))
        titles = [
            sheet.name
            for sheet in book.sheets_metadata
            if sheet.typ == calamine.SheetTypeEnum.WorkSheet and sheet.visible == calamine.SheetVisibleEnum.Visible
        ]
        if name is not None and not (takes_only_sheet and len(titles) == 1 and name not in book.sheet_names):
            titles = [_named(name, book.sheet_names, file)]
        for number, title in enumerate(titles):
            sheet = book.get_sheet_by_name(title)
            if not sheet.height:
                continue
            remarks = list(_other_sheets(title, titles[number + 1 :], file))
            if parts:
                remarks += _unworked_formulas(parts, book.sheet_names.index(title) + 1)
            return Sheet(_as_csv(sheet), remarks)
    except calamine.CalamineError as error:
        raise _unreadable(file, data, error) from None
    return Sheet("", [])


def _unreadable(file: str, data: bytes, error: Exception) -> PipeError:
    cause = "it is protected by a password" if _ENCRYPTED in data else str(error)
    hint = None
    if "Cell limit" in cause:
        hint = "Delete any stray cell far from the table."
    elif b"\0" not in data[:512]:
        hint = "If it is text under another name, read it with `type: csv`."
    return refusal("unreadable-file", f"the file cannot be read as a workbook: {cause}", file, hint=hint)


def _unworked_formulas(parts: Zip, number: int) -> Iterator[Diagnostic]:
    """Libraries that write workbooks save no value with a formula, or zero, and ask Excel to work them out."""
    book, sheet = "xl/workbook.xml", f"xl/worksheets/sheet{number}.xml"
    is_asked = parts.status(book) and parts.status(sheet) and b'fullCalcOnLoad="1"' in parts.read(book)
    if is_asked and (cell := re.search(rb'<c r="([A-Z]+)(\d+)"[^>]*><f[ >]', parts.read(sheet))):
        message = f"the formula in {cell[1].decode()}{int(cell[2])} was never worked out, so it reads as empty or 0"
        hint = "Open the workbook in a spreadsheet program, and save it."
        yield Diagnostic("unworked-formula", message, parts.address, int(cell[2]), hint=hint, severity="warning")


def _named(wanted: str, names: list[str], file: str) -> str:
    for name in sorted(names, key=lambda name: name != wanted):
        if composed(name).strip() == composed(wanted).strip():
            return name
    raise refusal("unknown-sheet", f"there is no sheet '{wanted}'", file, hint=alternatives(wanted, names, "sheets"))


def _other_sheets(taken: str, others: list[str], file: str) -> Iterator[Diagnostic]:
    if others:
        message = f"read the sheet '{taken}', and not {listing([repr(name) for name in others], 5)}"
        yield Diagnostic("other-sheets", message, file, hint="`sheet` chooses one.", severity="note")


def _as_csv(sheet: Any) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    # Blank rows above the first cell are given, and blank columns before it are not.
    writer.writerows(map(_cell, row) for row in sheet.iter_rows())
    return text.getvalue()


def _cell(value: Any) -> object:
    if isinstance(value, str):
        return value if value.isprintable() else value.translate(_BREAKS)
    if isinstance(value, datetime.timedelta):
        value = value.total_seconds()
    if isinstance(value, float):
        return int(value) if value.is_integer() and abs(value) <= 2**53 else value
    return str(value).upper() if isinstance(value, bool) else value
