from __future__ import annotations

import functools
import importlib.util
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import IO, Literal

from pipeline_cli.diagnostics import Mistake
from pipeline_cli.options import Name, option
from pipeline_cli.sources.base import ReadFile, Reading
from pipeline_cli.sources.csv.layout import Layout, find_layout
from pipeline_cli.sources.reading.grid import Grid
from pipeline_cli.tables.assembly import Chunk
from pipeline_cli.tables.cells import CellKind, Cells
from pipeline_cli.tables.columns import Text
from pipeline_cli.wording import install_hint


class Excel(Grid):
    """A sheet of each workbook, with one field per column. Title rows and types are found as in CSV.

    A formula gives the value that was saved with it. Dates are text unless declared, and durations are seconds.
    """

    suffixes = claimed_suffixes = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")

    type: Literal["excel"]
    sheet: Name | None = option("The sheet's name. By default, the first that is visible and not empty.", None)

    def _reader(self, files: list[str], reading: Reading) -> ReadFile:
        if importlib.util.find_spec("python_calamine") is None:
            raise Mistake("missing-library", "a workbook needs another library", install_hint("excel"), ("type",))
        from pipeline_cli.sources.csv.reader import CsvReader
        from pipeline_cli.sources.excel.workbooks import BREAK, read_sheet

        needed = reading.expected.keys()
        sheet_of = functools.lru_cache(1)(lambda file: read_sheet(file, self.sheet, takes_only_sheet=bool(needed)))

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
                optional=reading.optional,
                footer=self.skip_footer,
            )
            if layout is None:
                return None
            names = tuple(name.replace(BREAK, " ").strip() for name in layout.names)
            return replace(layout, names=names, remarks=(*sheet_of(file).remarks, *layout.remarks))

        rule_for = functools.partial(self._rule, reading)
        reader = CsvReader(files, open_text, "utf-8", layout_of, rule_for, self.skip_footer, needed)

        def read_file(number: int, kinds: Mapping[str, CellKind]) -> Iterator[Chunk]:
            for chunk in reader.read_file(number, kinds):
                columns = {name: _with_breaks(cells, BREAK) for name, cells in chunk.columns.items()}
                yield replace(chunk, columns=columns)

        return read_file


def _with_breaks(cells: Cells, mark: str) -> Cells:
    text = cells.values
    if not isinstance(text, Text) or mark.encode() not in text.data.whole().tobytes():
        return cells
    return replace(cells, values=Text.coded(text.codes, [word.replace(mark.encode(), b"\n") for word in text.words()]))
