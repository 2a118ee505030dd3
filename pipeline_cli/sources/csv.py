from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import BeforeValidator, model_validator

from pipeline_cli.diagnostics import Mistake, alternatives, refusal
from pipeline_cli.options import Names, Natural, Options, Scalar, invalid, option
from pipeline_cli.schema import UNKNOWN, DType, Field, Schema
from pipeline_cli.sources.base import Reading, check_default
from pipeline_cli.sources.delimited.layout import Layout, find_layout
from pipeline_cli.sources.text import TextSource
from pipeline_cli.tables.table import Table

if TYPE_CHECKING:
    from pipeline_cli.sources.delimited.cell_types import Rule

# YAML reads '\t' in single quotes as two characters.
Delimiter = Annotated[str, BeforeValidator(lambda value: "\t" if value in ("\\t", "tab") else value)]


class CsvColumn(Options):
    """How to read one column."""

    main = "dtype"
    dtype: DType | None = option("The column's type, in place of the one found from its rows.", None)
    default: Scalar | None = option("The value of a missing cell.", None)

    @model_validator(mode="after")
    def _default_fits(self) -> Self:
        check_default(self.default, self.dtype)
        return self


class CsvOptions(TextSource):
    suffixes = (".csv", ".tsv")

    names: Names | None = option("The columns of files that have no header.", None, min_length=1)
    columns: dict[str, CsvColumn] = option("Types and defaults by column. This does not select columns.", {})
    delimiter: Delimiter | None = option("One character. By default, a comma, semicolon, tab or bar is found.", None)
    decimal: Literal[".", ","] | None = option("The decimal mark. By default a point, or a comma with `;`.", None)
    thousands: Literal[",", ".", " ", "'"] | None = option("The mark that groups digits, as in 1,234,567.", None)
    missing: Names = option("More markers of a missing value, for every column.", [])
    skip_rows: Natural | None = option("Lines above the header. By default, title rows are found.", None)
    skip_footer: Natural = option("Rows to leave out at the end of each file, such as totals and notes.", 0)
    quote: Literal['"', "none"] = option("With `none`, a quote is an ordinary character.", '"')

    @model_validator(mode="after")
    def _readable(self) -> Self:
        if self.delimiter is not None and (len(self.delimiter.encode()) != 1 or self.delimiter in '"\r\n\0'):
            raise invalid("'delimiter' should be one ASCII character, and no quote or newline", at=("delimiter",))
        if self.names and len(set(self.names) - {""}) < len(self.names):
            raise invalid("'names' should be distinct, and none empty", at=("names",))
        if self.thousands and self.thousands == self.decimal:
            raise invalid("'thousands' and 'decimal' should differ", at=("thousands",))
        return self

    def _outline(self) -> Schema:
        declared = {name: Field(column.dtype) if column.dtype else UNKNOWN for name, column in self.columns.items()}
        return Schema(dict.fromkeys(self.names or (), UNKNOWN) | declared, open=self.names is None)

    def _text_columns(self) -> Sequence[str]:
        return ()

    def _read_files(self, files: list[str], reading: Reading) -> tuple[Table, Sequence[int]]:
        from pipeline_cli.sources.delimited.reader import CsvReader

        layout_of = functools.partial(
            find_layout,
            encoding=self.encoding,
            delimiter=self.delimiter,
            decimal=self.decimal or {".": ",", ",": "."}.get(self.thousands or ""),
            skip_rows=self.skip_rows,
            names=self.names,
            optional=reading.optional,
            quoting=self.quote != "none",
            footer=self.skip_footer,
        )
        rule_for = functools.partial(self._rule, reading)
        reader = CsvReader(files, self.encoding, layout_of, rule_for, self.skip_footer, reading.expected.keys())
        table, sizes = self._assemble(files, reading, reader.read_file)
        if not table.fields and not table.faults:
            raise refusal("empty-dataset", "the file is empty", files[0])
        for name in self.columns if table.fields and not reading.expected else ():
            if name not in table.fields:
                hint = alternatives(name, table.fields, "columns")
                raise Mistake("unknown-field", f"the file has no column '{name}'", hint, ("columns", name))
        return table, sizes

    def _rule(self, reading: Reading, name: str, layout: Layout) -> Rule:
        from pipeline_cli.sources.delimited.cell_types import Rule

        column = self.columns.get(name)
        expected = reading.expected.get(name, UNKNOWN).dtype
        # In new data, a column that the run does not need makes no record bad.
        is_unused = bool(reading.expected) and name not in reading.expected
        declared = column.dtype if column and not is_unused else None
        return Rule(
            "string" if name in self._text_columns() else expected or declared,
            column.default if column else None,
            tuple(self.missing),
            layout.decimal,
            self.thousands,
            allows_gaps=name in reading.expected and expected is None,
        )


class Csv(CsvOptions):
    """Delimited text, with one field per column. Columns are matched by name and typed from all rows."""

    type: Literal["csv"]
