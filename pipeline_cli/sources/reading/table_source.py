"""What the sources that read tables share: which files are theirs, their declared columns, and their dates."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from pipeline_cli.diagnostics import Mistake
from pipeline_cli.locations.addresses import common_folder
from pipeline_cli.schema import Field, Schema
from pipeline_cli.sources.base import FileSource, Reading
from pipeline_cli.sources.finding.paths import find_files, left_out_note, listed_paths, passed_over
from pipeline_cli.sources.reading.dates import with_dates
from pipeline_cli.sources.reading.declared import DeclaredColumn
from pipeline_cli.tables.table import Table
from pipeline_cli.wording import alternatives


class TableSource(FileSource):
    @classmethod
    def recognises(cls, file: str) -> bool:
        """Whether a file that has none of the suffixes is of this format all the same."""
        return False

    def _find(self, patterns: list[str]) -> list[str]:
        return find_files(patterns, self.suffixes, self.recognises)

    def left_out(self) -> list[str]:
        return passed_over(listed_paths(self.path), self._find, self.suffixes)

    def _declared(self) -> Mapping[str, DeclaredColumn]:
        """The option `columns`, which each source describes in its own words."""
        return {}

    def _outline(self) -> Schema:
        return Schema({name: column.field for name, column in self._declared().items()}, open=True)

    def _check_declared(self, table: Table, reading: Reading) -> None:
        if reading.expected or not table.fields:
            return
        for name in self._declared():
            if name not in table.fields:
                hint = alternatives(name, table.fields, "columns")
                raise Mistake("unknown-field", f"the file has no column '{name}'", hint, ("columns", name))

    def _dates(self, reading: Reading) -> dict[str, DeclaredColumn]:
        """Those that the spec declares, and those that a run had, whatever kind of file it had them from."""
        dates = {
            name: DeclaredColumn(dtype="date", timezone=field.zone)
            for name, field in reading.expected.items()
            if field.kind == "date"
        }
        for name, column in self._declared().items():
            if column.dtype == "date" and name not in reading.optional:
                dates[name] = column
        return dates

    def _read(self, reading: Reading) -> Table:
        dates = self._dates(reading)
        as_text = {name: Field("string") for name in dates if name in reading.expected}
        table = super()._read(replace(reading, expected={**reading.expected, **as_text}))
        table = with_dates(table, {name: column for name, column in dates.items() if name in table.fields}, reading)
        if not (left_out := self.left_out()):
            return table
        note = left_out_note(left_out, f"with no {self.suffixes[0]} suffix", common_folder(left_out))
        return replace(table, remarks=[*table.remarks, note])
