from __future__ import annotations

from typing import Any, Literal

from pipeline_cli.diagnostics import Mistake
from pipeline_cli.options import option
from pipeline_cli.schema import Schema
from pipeline_cli.sources.base import Reading, Source
from pipeline_cli.store.fingerprints import digest
from pipeline_cli.tables.columns import Column, Dense, Text
from pipeline_cli.tables.table import Table
from pipeline_cli.tables.values import UnfitValue, cells_of


class Inline(Source):
    """Records written in the spec itself."""

    type: Literal["inline"]
    fields: dict[str, list[Any]] = option("Each field's values, one per record; `null` is missing.", min_length=1)

    def _read(self, reading: Reading) -> Table:
        return self._table()

    def _outline(self) -> Schema:
        return self._table().schema

    def _table(self) -> Table:
        first, *_ = self.fields
        length, fields = len(self.fields[first]), {}
        columns: dict[str, Column] = {}
        for name, values in self.fields.items():
            if len(values) != length:
                message = f"'{name}' has {len(values)} values, but '{first}' has {length}"
                raise Mistake("invalid-value", message, at=("fields", name))
            try:
                cells = cells_of(values)
            except UnfitValue as unfit:
                raise Mistake("invalid-value", f"'{name}' {unfit}", at=("fields", name, unfit.row)) from None
            fields[name] = cells.kind.field
            settled = cells.stored_as(fields[name])
            columns[name] = settled if isinstance(settled, Text) else Dense(settled)
        return Table(fields, columns, length, digest(self.fields))
