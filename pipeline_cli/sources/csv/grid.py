"""The base class of the sources whose files hold rows of cells under a header: CSV files and workbooks."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Self

from pydantic import model_validator

from pipeline_cli.core.diagnostics import refusal
from pipeline_cli.core.fields import UNKNOWN, Schema
from pipeline_cli.core.markers import AsWritten
from pipeline_cli.core.options import Names, Natural, Positive, invalid, option
from pipeline_cli.io.tables.table import Table
from pipeline_cli.sources.base import ReadContext, ReadFile
from pipeline_cli.sources.reading.declared import DeclaredColumn
from pipeline_cli.sources.reading.table_source import TableSource

if TYPE_CHECKING:
    from pipeline_cli.sources.csv.cell_types import ColumnRule
    from pipeline_cli.sources.csv.layout import Layout


class Grid(TableSource):
    """A source of rows under a header, with the options that find the header and type the columns."""

    names: Annotated[Names | None, AsWritten()] = option(
        "The columns of files that have no header.", None, min_length=1
    )
    columns: dict[str, DeclaredColumn] = option("Types and defaults by column. This does not select columns.", {})
    missing: Annotated[Names, AsWritten()] = option("More markers of a missing value, for every column.", [])
    skip_rows: Natural | None = option("Lines above the header. By default, title rows are found.", None)
    header_rows: Positive | None = option(
        "The rows of the header, whose cells are joined as `outer.inner`. A further row that names pandas' index is "
        "found. By default there is one, and a header that plainly has more is an error.",
        None,
    )
    skip_footer: Natural = option("Rows to leave out at the end of each file, such as totals and notes.", 0)

    @abstractmethod
    def _reader(self, files: list[str], context: ReadContext) -> ReadFile: ...

    @model_validator(mode="after")
    def _distinct_names(self) -> Self:
        if self.names and len(set(self.names) - {""}) < len(self.names):
            raise invalid("'names' should be distinct, and none empty", at=("names",))
        if self.names and (self.header_rows or 1) > 1:
            hint = "To replace a header, pass over it with `skip_rows`."
            raise invalid("'names' is for files with no header", hint, at=("header_rows",))
        return self

    def known_fields(self) -> Schema:
        declared = {name: column.field for name, column in self.columns.items()}
        return Schema(dict.fromkeys(self.names or (), UNKNOWN) | declared, open=self.names is None)

    def _declared(self) -> Mapping[str, DeclaredColumn]:
        return self.columns

    def _thousands(self) -> str | None:
        return None

    def _text_columns(self) -> Sequence[str]:
        return ()

    def read_files(self, files: list[str], context: ReadContext) -> tuple[Table, Sequence[int]]:
        table, sizes = self.assemble(files, context, self._reader(files, context))
        if not table.fields and not table.faults:
            raise refusal("empty-dataset", "the file is empty", files[0])
        self._check_declared(table, context)
        return table, sizes

    def _rule(self, context: ReadContext, name: str, layout: Layout) -> ColumnRule:
        from pipeline_cli.sources.csv.cell_types import ColumnRule

        column = self.columns.get(name)
        expected = context.expected.get(name, UNKNOWN).dtype
        # In new data, a column that the run does not need makes no record bad.
        is_unused = bool(context.expected) and name not in context.expected
        declared = column.read_as if column and not is_unused else None
        is_wanted_as_text = name in (*context.tags, *context.texts) and not declared
        is_text = name in self._text_columns() or name in layout.text_columns or is_wanted_as_text
        return ColumnRule(
            "string" if is_text else expected or declared,
            column.default if column else None,
            tuple(self.missing),
            layout.decimal,
            self._thousands(),
            allows_gaps=name in context.expected and expected is None,
        )
