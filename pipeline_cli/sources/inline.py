"""The `inline` source, whose records are written in the spec."""

from __future__ import annotations

from typing import Any, Literal

from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.fields import Schema
from pipeline_cli.core.options import option
from pipeline_cli.io.store.fingerprints import digest
from pipeline_cli.io.tables.columns import Column, Dense, Text
from pipeline_cli.io.tables.table import Table
from pipeline_cli.io.tables.values import UnfitValue, cells_of
from pipeline_cli.sources.base import ReadContext, Source


class Inline(Source):
    """Records written in the spec itself."""

    data_options = ("fields",)

    type: Literal["inline"]
    fields: dict[str, list[Any]] = option("Each field's values, one per record; `null` is missing.", min_length=1)

    def read_table(self, context: ReadContext) -> Table:
        return self._table()

    def known_fields(self) -> Schema:
        return self._table().schema

    def _table(self) -> Table:
        first, *_ = self.fields
        length, fields = len(self.fields[first]), {}
        columns: dict[str, Column] = {}
        for name, values in self.fields.items():
            if len(values) != length:
                message = f"'{name}' has {len(values)} values, but '{first}' has {length}"
                raise SpecError("invalid-value", message, at=("fields", name))
            try:
                cells = cells_of(values)
            except UnfitValue as unfit:
                raise SpecError("invalid-value", f"'{name}' {unfit}", at=("fields", name, unfit.row)) from None
            fields[name] = cells.kind.field
            settled = cells.stored_as(fields[name])
            columns[name] = settled if isinstance(settled, Text) else Dense(settled)
        return Table(fields, columns, length, digest(self.fields))
