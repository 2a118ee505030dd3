"""What the sources that read tables share: which of a folder's files are theirs, and which are left out."""

from __future__ import annotations

from dataclasses import replace

from pipeline_cli.locations.addresses import common_folder
from pipeline_cli.sources.base import FileSource, Reading
from pipeline_cli.sources.paths import find_files, left_out_note, listed_paths, passed_over
from pipeline_cli.tables.table import Table


class TableSource(FileSource):
    @classmethod
    def recognises(cls, file: str) -> bool:
        """Whether a file that has none of the suffixes is of this format all the same."""
        return False

    def _find(self, patterns: list[str]) -> list[str]:
        return find_files(patterns, self.suffixes, self.recognises)

    def left_out(self) -> list[str]:
        return passed_over(listed_paths(self.path), self._find, self.suffixes)

    def _read(self, reading: Reading) -> Table:
        table = super()._read(reading)
        if not (left_out := self.left_out()):
            return table
        note = left_out_note(left_out, f"with no {self.suffixes[0]} suffix", common_folder(left_out))
        return replace(table, remarks=[*table.remarks, note])
