"""A sheet of a workbook as CSV text, with what the text alone would not tell the CSV reader."""

from __future__ import annotations

import io
import json
import re
import subprocess
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import IO, Any

from pipeline_cli import limits
from pipeline_cli.diagnostics import Diagnostic, PipeError, refusal
from pipeline_cli.locations.archives.zips import Zip
from pipeline_cli.locations.compression import seekable_content
from pipeline_cli.sources.csv.layout import Layout
from pipeline_cli.sources.excel import extraction
from pipeline_cli.wording import alternatives, listing, quoted, size_text

_ENCRYPTED = "EncryptedPackage".encode("utf-16-le")
# How calamine, Rust and Python say that a sheet is too large.
_OUT_OF_MEMORY = re.compile("Cell limit|memory allocation|capacity overflow|MemoryError")


@dataclass(frozen=True)
class Sheet:
    """One line of `text` for each of the sheet's rows."""

    file: str
    text: bytes = b""
    remarks: Sequence[Diagnostic] = ()
    # By column: the line and value of each text cell that looks like a number or a boolean.
    lookalikes: Mapping[int, Sequence[tuple[int, str]]] = field(default_factory=dict)
    # By column: the last line whose cell is no text.
    last_number: Mapping[int, int] = field(default_factory=dict)

    def open(self) -> IO[str]:
        return io.TextIOWrapper(io.BytesIO(self.text), "utf-8")

    def with_text_columns(
        self, layout: Layout, footer: int, missing: Collection[str], typed: Collection[str]
    ) -> Layout:
        """The layout, with the columns whose text must not be read as numbers. The spec gives `typed` ones a type."""
        end = self._last_line(footer)
        columns, remarks = set(), list(layout.remarks)
        for place, name in enumerate(layout.names):
            cells = self.lookalikes.get(place, ()) if name and name not in typed else ()
            records = ((line, text) for line, text in cells if layout.lines_above < line <= end and text not in missing)
            if not (first := next(records, None)):
                continue
            columns.add(name)
            if self.last_number.get(place, 0) > layout.lines_above:
                message = f"'{name}' has numbers, but is read as text because {quoted(first[1])} is a text cell"
                hint = "Declare the column's type under `columns`."
                remarks.append(Diagnostic("mixed-column", message, self.file, first[0], place + 1, hint, "warning"))
        return replace(layout, text_columns=frozenset(columns), remarks=tuple(remarks))

    def _last_line(self, footer: int) -> int:
        """The last line above so many rows of a footer."""
        end = len(self.text)
        for _ in range(footer):
            if not (end := self.text.rfind(b"\n", 0, len(self.text[:end].rstrip(b"\n"))) + 1):
                break
        return self.text.count(b"\n", 0, end)


def read_sheet(file: str, name: str | None, *, takes_only_sheet: bool, as_csv: bool) -> Sheet:
    """With no name, the first that is visible and holds anything. Raises PipeError or one of FILE_ERRORS.

    With `takes_only_sheet`, a workbook's only visible sheet stands in for a named one that it lacks.
    """
    content = seekable_content(file)
    data = content.read(0, content.size)
    # Opening it as a zip refuses a workbook that expands past the limit.
    parts = Zip(file, content) if data.startswith(b"PK") else None
    report, text = _extracted(file, data, {"sheet": name, "takes_only_sheet": takes_only_sheet, "as_csv": as_csv})
    sheets, wanted = report["sheets"], report["wanted"]
    if name is not None and not wanted:
        raise refusal("unknown-sheet", f"there is no sheet '{name}'", file, hint=alternatives(name, sheets, "sheets"))
    if (title := report.get("title")) is None:
        return Sheet(file)
    remarks = list(_other_sheets(title, wanted[wanted.index(title) + 1 :], file))
    if parts:
        remarks += _unworked_formulas(parts, sheets.index(title) + 1)
    if as_csv:
        return Sheet(file, text, remarks)
    return Sheet(file, text, remarks, dict(report["lookalikes"]), dict(report["last_number"]))


def _extracted(file: str, data: bytes, request: dict[str, Any]) -> tuple[dict[str, Any], bytes]:
    """The report and the text of the program in `extraction`."""
    memory = limits.ARCHIVE_BYTES + limits.ARCHIVE_RATIO * len(data)
    # With -P, the program's neighbours cannot hide modules of the same name.
    command = [sys.executable, "-P", extraction.__file__, json.dumps(request | {"memory": memory})]
    done = subprocess.run(command, input=data, capture_output=True, check=False)
    line, _, text = done.stdout.partition(b"\n")
    report = {"error": done.stderr.decode(errors="replace").strip()} if done.returncode else json.loads(line)
    if "error" not in report:
        return report, text
    if _OUT_OF_MEMORY.search(report["error"]):
        message = f"this workbook of {size_text(len(data))} needs more than the limit of {size_text(memory)} of memory"
        hint = "Delete any stray cell far from the table: Ctrl+End goes to the last one. Or save the sheet as CSV."
        raise refusal("limit-exceeded", message, file, hint=hint)
    raise _unreadable(file, data, report["error"].rpartition("\n")[2] or "its reader was stopped")


def _unreadable(file: str, data: bytes, error: str) -> PipeError:
    cause = "it is protected by a password" if _ENCRYPTED in data else error
    hint = None if b"\0" in data[:512] else "If it is text under another name, read it with `type: csv`."
    return refusal("unreadable-file", f"the file cannot be read as a workbook: {cause}", file, hint=hint)


def _unworked_formulas(parts: Zip, number: int) -> Iterator[Diagnostic]:
    """Libraries that write workbooks save no value with a formula, or zero, and ask Excel to work them out."""
    book, sheet = "xl/workbook.xml", f"xl/worksheets/sheet{number}.xml"
    is_asked = parts.status(book) and parts.status(sheet) and b'fullCalcOnLoad="1"' in parts.read(book)
    if is_asked and (cell := re.search(rb'<c r="([A-Z]+)(\d+)"[^>]*><f[ >]', parts.read(sheet))):
        message = f"the formula in {cell[1].decode()}{int(cell[2])} was never worked out, so it reads as empty or 0"
        hint = "Open the workbook in a spreadsheet program, and save it."
        yield Diagnostic("unworked-formula", message, parts.address, int(cell[2]), hint=hint, severity="warning")


def _other_sheets(taken: str, others: list[str], file: str) -> Iterator[Diagnostic]:
    if others:
        message = f"read the sheet '{taken}', and not {listing([repr(name) for name in others], 5)}"
        yield Diagnostic("other-sheets", message, file, hint="`sheet` chooses one.", severity="note")
