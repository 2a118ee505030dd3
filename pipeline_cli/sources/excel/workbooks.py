"""Runs `extraction` to get a sheet as CSV text, with the types that the text alone would not tell."""

from __future__ import annotations

import io
import json
import re
import subprocess
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import IO, Any

from pipeline_cli.core import limits
from pipeline_cli.core.diagnostics import Diagnostic, PipeError, refusal
from pipeline_cli.core.wording import alternatives, listing, quoted, size_text
from pipeline_cli.io.locations.archives.zips import Zip
from pipeline_cli.io.locations.compression import seekable_content
from pipeline_cli.sources.csv.layout import Layout
from pipeline_cli.sources.excel import extraction
from pipeline_cli.sources.excel.extraction import SheetColumn

# A cell's column, row and saved value.
_FORMULA = re.compile(rb'<c r="([A-Z]+)(\d+)"[^>]*><f\b[^>]*(?:/>|>[^<]*</f>)(?:<v>([^<]*))?')
_ENCRYPTED = "EncryptedPackage".encode("utf-16-le")
# How calamine, Rust and Python say that a sheet is too large.
_OUT_OF_MEMORY = re.compile("Cell limit|memory allocation|capacity overflow|MemoryError")


@dataclass(frozen=True)
class Sheet:
    """One line of `text` for each of the sheet's rows."""

    file: str
    text: bytes = b""
    remarks: Sequence[Diagnostic] = ()
    # By their places in the text. Empty where the sheet is read as plain CSV.
    columns: Mapping[int, SheetColumn] = field(default_factory=dict)
    # The line and address of each formula that has no value.
    unworked: Sequence[tuple[int, str]] = ()

    def open(self) -> IO[str]:
        return io.TextIOWrapper(io.BytesIO(self.text), "utf-8")

    def with_text_columns(
        self, layout: Layout, footer: int, missing: Collection[str], typed: Collection[str]
    ) -> Layout:
        """The layout, with the columns whose text must not be read as numbers. The spec gives `typed` ones a type."""
        lines = self._record_lines(layout, footer)
        names, remarks = set(), list(layout.remarks)
        for place, name in enumerate(layout.names):
            if not name or name in typed or not (column := self.columns.get(place)):
                continue
            if not (
                cells := [(line, text) for line, text in column.lookalikes if line in lines and text not in missing]
            ):
                continue
            names.add(name)
            is_code = any(re.match(r"0\d", text) for _, text in cells)
            if not is_code and (column.last_number > layout.lines_above or len(cells) >= column.words):
                line, value = cells[0]
                message = f"'{name}' is read as text, since the workbook keeps cells such as {quoted(value)} as text"
                hint = "Declare the column's type under `columns`."
                remarks.append(Diagnostic("mixed-column", message, self.file, line, place + 1, hint, "warning"))
        return replace(layout, text_columns=frozenset(names), remarks=tuple(remarks))

    def check_formulas(self, layout: Layout, footer: int) -> None:
        """Raises PipeError if a record has a formula with no value, which would be read as a gap or as 0."""
        lines = self._record_lines(layout, footer)
        for line, cell in self.unworked:
            if line in lines:
                hint = (
                    "Open the workbook in a spreadsheet program, and save it. `skip_footer` leaves out totals, and "
                    "`as_csv: true` reads such cells as they are, empty or 0."
                )
                message = f"the formula in {cell} was saved with no value"
                raise refusal("unworked-formula", message, self.file, line, hint=hint)

    def _record_lines(self, layout: Layout, footer: int) -> range:
        """The lines between the header and so many rows of a footer."""
        end = len(self.text)
        for _ in range(footer):
            if not (end := self.text.rfind(b"\n", 0, len(self.text[:end].rstrip(b"\n"))) + 1):
                break
        return range(layout.lines_above + 1, self.text.count(b"\n", 0, end) + 1)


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
    if as_csv:
        return Sheet(file, text, remarks)
    if report["stray"]:
        line, column = report["stray"]
        message = "this cell lies far from the rest of the table"
        raise PipeError(Diagnostic("bad-file", message, file, line, column, "Delete it, or move it to another sheet."))
    columns = {place: SheetColumn(**facts) for place, facts in report["columns"]}
    return Sheet(file, text, remarks, columns, _unworked_formulas(parts, sheets.index(title) + 1) if parts else ())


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


def _unworked_formulas(parts: Zip, number: int) -> list[tuple[int, str]]:
    """Libraries that write workbooks save no value with a formula, or zero, and ask Excel to work them out."""
    book, sheet = "xl/workbook.xml", f"xl/worksheets/sheet{number}.xml"
    if not (parts.status(book) and parts.status(sheet) and b'fullCalcOnLoad="1"' in parts.read(book)):
        return []
    formulas = _FORMULA.findall(parts.read(sheet))
    if any(value not in (b"", b"0") for *_, value in formulas):
        return []
    return [(int(line), (column + line).decode()) for column, line, _ in formulas]


def _other_sheets(taken: str, others: list[str], file: str) -> Iterator[Diagnostic]:
    if others:
        message = f"read the sheet '{taken}', and not {listing([repr(name) for name in others], 5)}"
        yield Diagnostic("other-sheets", message, file, hint="`sheet` chooses one.", severity="note")
