"""The options of the `excel` source, and how it hands a sheet to the CSV reader."""

from __future__ import annotations

import functools
import importlib.util
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import IO, Annotated, Literal

from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.markers import AsWritten
from pipeline_cli.core.options import Name, option
from pipeline_cli.core.wording import install_hint
from pipeline_cli.io.tables.assembly import Chunk
from pipeline_cli.io.tables.cells import CellKind, Cells
from pipeline_cli.io.tables.columns import Text
from pipeline_cli.sources.base import ReadContext, ReadFile
from pipeline_cli.sources.csv.grid import Grid
from pipeline_cli.sources.reading.reshaping import ReshapingSource


class Excel(ReshapingSource, Grid):
    """A sheet of each workbook, with one field per column. Title rows are found as in CSV.

    It reads `.xlsx`, `.xlsm`, `.xlsb`, `.xls` and `.ods`, with the extra `excel`. Headers, missing values, amounts and
    totals are as in [`csv`](#csv), and a message's line is the sheet's row.

    - A number gives its value, not its format: a zip code that is kept as a number has no leading zero, and 12% is
      0.12.
    - A text cell stays text, even `1.10`, `12E4` or `TRUE`, unless `columns` declares another type. A column of such
      cells has the warning `mixed-column`.
    - Dates are text unless declared, and durations are seconds.
    - Merged cells each have the value, except across a title or in an empty row. In `.xlsb`, only the first has it.
    - An error such as `#DIV/0!` is a missing value.
    - A formula gives the value that was saved with it. Libraries that write workbooks save none, which is the error
      `unworked-formula`.
    - A stray cell, over 10,000 rows or 500 columns from the others, is an error.
    """

    suffixes = claimed_suffixes = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")

    type: Literal["excel"]
    sheet: Annotated[Name | None, AsWritten()] = option(
        "The sheet's name. By default, the first that is visible and not empty.", None
    )
    as_csv: bool | None = option(
        "Read the sheet as if it were saved as CSV: text may become numbers, merged cells leave gaps, and a formula "
        "with no saved value is empty or 0.",
        None,
    )

    def _reader(self, files: list[str], context: ReadContext) -> ReadFile:
        if importlib.util.find_spec("python_calamine") is None:
            raise SpecError("missing-library", "a workbook needs another library", install_hint("excel"), ("type",))
        from pipeline_cli.sources.csv.layout import Layout, find_layout
        from pipeline_cli.sources.csv.reader import CsvReader
        from pipeline_cli.sources.excel.extraction import BREAK
        from pipeline_cli.sources.excel.workbooks import read_sheet

        needed = context.expected.keys()
        typed = {*needed, *(name for name, column in self.columns.items() if column.dtype)}
        read = functools.partial(read_sheet, name=self.sheet, takes_only_sheet=bool(needed), as_csv=bool(self.as_csv))
        sheet_of = functools.lru_cache(1)(read)

        def open_text(file: str) -> IO[str]:
            return sheet_of(file).open()

        def layout_of(file: str) -> Layout | None:
            layout = find_layout(
                file,
                open_text,
                encoding="utf-8",
                delimiter=",",
                skip_rows=self.skip_rows,
                names=self.names,
                header_rows=self.header_rows,
                needed=needed,
                optional=context.optional,
                footer=self.skip_footer,
            )
            if layout is None:
                return None
            names = tuple(name.replace(BREAK, " ").strip() for name in layout.names)
            layout = replace(layout, names=names, remarks=(*sheet_of(file).remarks, *layout.remarks))
            sheet_of(file).check_formulas(layout, self.skip_footer)
            return sheet_of(file).with_text_columns(layout, self.skip_footer, self.missing, typed)

        rule_for = functools.partial(self._rule, context)
        reader = CsvReader(files, open_text, "utf-8", layout_of, rule_for, self.skip_footer, needed)

        def read_file(number: int, kinds: Mapping[str, CellKind]) -> Iterator[Chunk]:
            for chunk in reader.read_file(number, kinds):
                columns = {name: _with_breaks(cells, BREAK.encode()) for name, cells in chunk.columns.items()}
                yield replace(chunk, columns=columns)

        return read_file


def _with_breaks(cells: Cells, mark: bytes) -> Cells:
    text = cells.values
    if not isinstance(text, Text) or mark not in text.data.whole().tobytes():
        return cells
    return replace(cells, values=Text.coded(text.codes, [word.replace(mark, b"\n") for word in text.words()]))
