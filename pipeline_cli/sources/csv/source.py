"""The `csv` source, and the options that it shares with `manifest`."""

from __future__ import annotations

import functools
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, model_validator

from pipeline_cli.core.options import invalid, option
from pipeline_cli.io.locations.compression import open_text
from pipeline_cli.sources.base import ReadContext, ReadFile, TextCells
from pipeline_cli.sources.csv.grid import Grid
from pipeline_cli.sources.csv.layout import find_layout
from pipeline_cli.sources.reading.reshaping import ReshapingSource
from pipeline_cli.sources.reading.table_source import TextSource

# YAML reads '\t' in single quotes as two characters.
Delimiter = Annotated[str, BeforeValidator(lambda value: "\t" if value in ("\\t", "tab") else value)]


class DelimitedSource(Grid, TextSource):
    """A source of delimited text, with the options that say how its cells are written."""

    suffixes = (".csv", ".tsv")

    delimiter: Delimiter | None = option("One character. By default, a comma, semicolon, tab or bar is found.", None)
    decimal: Literal[".", ","] | None = option("The decimal mark. By default a point, or a comma with `;`.", None)
    thousands: Literal[",", ".", " ", "'"] | None = option("The mark that groups digits, as in 1,234,567.", None)
    quote: Literal['"', "none"] = option("With `none`, a quote is an ordinary character.", '"')
    escape: Literal["backslash", "none"] | None = option(
        'With `backslash`, a quote in a value is written \\", and so may a delimiter be. With `none`, a backslash is '
        "an ordinary character. By default it is too, but a quote that seems to be escaped is an error.",
        None,
    )

    @model_validator(mode="after")
    def _readable(self) -> Self:
        if self.delimiter is not None and (len(self.delimiter.encode()) != 1 or self.delimiter in '"\r\n\0'):
            raise invalid("'delimiter' should be one ASCII character, and no quote or newline", at=("delimiter",))
        if self.delimiter == "\\" and self.escape == "backslash":
            raise invalid("a backslash cannot be both the delimiter and the escape", at=("escape",))
        if self.thousands and self.thousands == self.decimal:
            raise invalid("'thousands' and 'decimal' should differ", at=("thousands",))
        return self

    def text_cells(self) -> TextCells:
        defaults = {name: column.default for name, column in self.columns.items()}
        return TextCells(self.decimal, self.thousands, self.missing, defaults)

    def _thousands(self) -> str | None:
        return self.thousands

    def _reader(self, files: list[str], context: ReadContext) -> ReadFile:
        from pipeline_cli.sources.csv.reader import CsvReader

        opener = functools.partial(open_text, encoding=self.encoding)
        layout_of = functools.partial(
            find_layout,
            open_text=opener,
            encoding=self.encoding,
            delimiter=self.delimiter,
            decimal=self.decimal or {".": ",", ",": "."}.get(self.thousands or ""),
            skip_rows=self.skip_rows,
            names=self.names,
            header_rows=self.header_rows,
            needed=context.expected.keys(),
            optional=context.optional,
            escape=self.escape,
            quoting=self.quote != "none",
            footer=self.skip_footer,
        )
        rule_for = functools.partial(self._rule, context)
        needed = context.expected.keys()
        return CsvReader(files, opener, self.encoding, layout_of, rule_for, self.skip_footer, needed).read_file


class Csv(ReshapingSource, DelimitedSource):
    """Delimited text, with one field per column. Columns are matched by name and typed from all rows."""

    claimed_suffixes = DelimitedSource.suffixes

    type: Literal["csv"]
