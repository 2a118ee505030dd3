"""The base classes of the sources that read tables, from any files or from text files."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace

from pipeline_cli.core.diagnostics import Diagnostic
from pipeline_cli.core.fields import Field, Schema
from pipeline_cli.core.options import Encoding, option
from pipeline_cli.io.locations.addresses import common_folder
from pipeline_cli.io.locations.compression import open_text
from pipeline_cli.io.locations.failures import ignoring_bad_data
from pipeline_cli.io.tables.table import Table
from pipeline_cli.sources.base import FileSource, ReadContext
from pipeline_cli.sources.finding.paths import find_files, left_out_note, listed_paths, passed_over
from pipeline_cli.sources.reading.dates import dates_to_read, with_dates
from pipeline_cli.sources.reading.declared import DeclaredColumn, check_present

# What stands in a text for a byte that its encoding could not decode.
UNDECODED = re.compile("[\udc80-\udcff]")


class TableSource(FileSource):
    """A source of files with columns. It picks its files from a folder by suffix, and parses declared dates."""

    @classmethod
    def recognises(cls, file: str) -> bool:
        """Whether a file that has none of the suffixes is of this format all the same."""
        return False

    def find(self, patterns: list[str]) -> list[str]:
        return find_files(patterns, self.suffixes, self.recognises)

    def left_out(self) -> list[str]:
        return passed_over(listed_paths(self.path), self.find, self.suffixes)

    def _declared(self) -> Mapping[str, DeclaredColumn]:
        """The option `columns`, which each source describes in its own words."""
        return {}

    def known_fields(self) -> Schema:
        return Schema({name: column.field for name, column in self._declared().items()}, open=True)

    def _check_declared(self, table: Table, context: ReadContext) -> None:
        if table.fields and not context.expected:
            check_present(self._declared(), table.fields, "file")

    def read_table(self, context: ReadContext) -> Table:
        dates = dates_to_read(self._declared(), context)
        as_text = {name: Field("string") for name in dates if name in context.expected}
        table = super().read_table(replace(context, expected={**context.expected, **as_text}))
        table = with_dates(table, dates, context)
        if not (left_out := self.left_out()):
            return table
        note = left_out_note(left_out, f"with no {self.suffixes[0]} suffix", common_folder(left_out))
        return replace(table, remarks=[*table.remarks, note])


class TextSource(TableSource):
    """A source of tables in text files, which have an `encoding`."""

    encoding: Encoding = option("The text encoding.", "utf-8")

    def share_before(self, fault: Diagnostic) -> float | None:
        if fault.file and fault.line and not self.reads_archives:
            with ignoring_bad_data(), open_text(fault.file, self.encoding) as text:
                # In pieces, since one line may be longer than memory.
                lines = sum(piece.count("\n") for piece in iter(lambda: text.read(2**20), ""))
                return fault.line / max(lines, fault.line)
        return None


def undecodable(file: str, encoding: str, line: int, column: int | None = None) -> Diagnostic:
    hint = "Set the source's `encoding`: Windows programs often save cp1252 or utf-16."
    return Diagnostic("bad-encoding", f"these bytes are not text in the encoding {encoding}", file, line, column, hint)
