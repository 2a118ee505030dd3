"""The `csv` source, and the options that it shares with `manifest`."""

from __future__ import annotations

import functools
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, model_validator

from pipeline_cli.core.options import invalid, option
from pipeline_cli.io.locations.compression import open_text
from pipeline_cli.sources.base import ReadContext, ReadFile, TextCells
from pipeline_cli.sources.csv.grid import Grid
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
        from pipeline_cli.sources.csv.layout import find_layout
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
    r"""Delimited text, with one field per column. Columns are matched by name and typed from all rows.

    A BOM is allowed. Any line ending is read as a newline, also inside quotes. Empty rows are skipped, and spaces
    around an unquoted value are dropped. A ragged row, a value that does not fit its declared type, a record over 16
    MiB, a shard with other columns and bytes in another encoding are each reported with their line.

    ### What is detected

    - The delimiter is the comma, semicolon, tab or bar that cuts the first 200 rows most evenly.
    - Title rows are those above the first row that is as wide as the table. A doubtful case is a warning.
    - A decimal comma is found with `;`. A value such as `1.234` beside decimal commas is refused as ambiguous.
    - A repeated name `a` becomes `a_2`, and an empty third name becomes `column_3`.

    ### Types of columns

    - Whole numbers are `int64`.
    - Other numbers, and numbers with missing values, are `float32`, or `float64` if `float32` would change a whole
      part.
    - `true` and `false`, in any case, are `bool`. With missing values they are `string`: each cell is spelt as the
      first is, and a missing one is `""`.
    - Anything else is `string`. That includes digits with a leading zero, and ids that are too long for `int64`, or for
      a float when some are missing.

    ### Missing values

    Among numbers or booleans, an empty cell or one of these markers takes the column's `default`, or else is missing,
    which for numbers is NaN. In a column of text the markers stay as written.

    - From R, Python and others: `NA`, `<NA>`, `NA_real_`, `NA_integer_`, `None`, `nil`, `NaN`, `nan`, `NAN`, `-NaN`,
      `-nan`, `NaT`, `1.#IND` and `1.#QNAN`.
    - From databases: `\N`, `null`, `NULL`, `Null`, and `null` or `NULL` in round, square or angle brackets.
    - From SAS and Stata: `.`, `._`, and `.a` to `.z` in either case.
    - From spreadsheets: `N/A`, `n/a`, and errors such as `#N/A`, `#DIV/0!` and `#VALUE!`.

    `missing` lists more markers, and missing text is `""`. Other words turn a column of numbers into text. That gives
    the warning `mixed-column` if they are few, or if they are one or two words however often repeated.

    ### Amounts

    A column that `columns` declares as a number also takes a currency sign on either side, brackets or a final minus
    for a negative amount, and a percent sign.

    | Cell | Value | Needs |
    |---|---|---|
    | `$1,200.50`, `($3.00)`, `12%` | 1200.5, -3, 0.12 | |
    | `$1,200` | 1200 | `thousands: ","` |
    | `1.200,50 €` | 1200.5 | `decimal: ","`, or `;` as the delimiter |

    The sign is dropped, and currencies are not converted. A cell that could be read in two ways is refused, with the
    option that settles it.

    ### Headers and footers

    `header_rows: 2` reads what pandas writes for a MultiIndex, with or without the row that names the index, which is
    not counted. This file gives `Date`, `Close.AAPL` and `Close.MSFT`:

    ```text
    Price,Close,Close
    Ticker,AAPL,MSFT
    Date,,
    2024-01-02,185.6,370.9
    ```

    A group's name may also stand over its first column alone. Without the option, a header that plainly has more rows,
    such as a row of units, is the error `header-rows`. `header_rows: 1` says that the second row is a record.

    `skip_footer` leaves out the last rows whatever they hold, and does not count empty ones. The warning `totals-row`
    names a last row that says Total or the like beside numbers alone, or that has no label and holds the sums of the
    rows above.

    ### Quotes

    A quoted value may hold delimiters, newlines and doubled quotes. Many tab-separated files quote nothing, yet have
    texts that start with a quote. Read those with `quote: none`.

    Otherwise a quote that never closes, or that closes in the middle of a cell on a later line, is an error. Two stray
    quotes that join lines which look like rows give the warning `stray-quote`. In a file of one column, such lines
    cannot be told from one value.

    Spark and MySQL write a quote in a value as `\"`, which is the error `escaped-quote` until you set `escape`. With
    `escape: backslash`, a backslash makes the quote, delimiter, newline or backslash after it part of the value. Before
    anything else it stays, as in `\N`.
    """

    claimed_suffixes = DelimitedSource.suffixes

    type: Literal["csv"]
