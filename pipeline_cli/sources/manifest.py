"""The `manifest` source, which reads a CSV file whose rows name other files."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Literal

import numpy as np

from pipeline_cli.core.accents import as_on_disk
from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.fields import Schema
from pipeline_cli.core.markers import AsWritten, PathOption
from pipeline_cli.core.options import Names, option
from pipeline_cli.core.wording import alternatives
from pipeline_cli.io.locations.addresses import joined, parent
from pipeline_cli.io.tables.columns import Text
from pipeline_cli.io.tables.table import Table
from pipeline_cli.sources.base import ReadContext
from pipeline_cli.sources.csv.source import DelimitedSource
from pipeline_cli.sources.files import PATH_FIELD


class Manifest(DelimitedSource):
    """A CSV file that lists other files, with one field per column."""

    reads_files_of = "csv"

    type: Literal["manifest"]
    path_column: Annotated[Names, AsWritten()] = option(
        "The column or columns of paths. A single one is renamed `path`.", ["path"], min_length=1
    )
    root: Annotated[str | None, PathOption()] = option(
        "The folder that the listed paths start from. By default, the CSV's own.", None
    )

    def left_out(self) -> list[str]:
        """Nothing, since the other files in a manifest's folder are the ones that it lists."""
        return []

    def _text_columns(self) -> Sequence[str]:
        return self.path_column

    def _renamed(self, name: str) -> str:
        return "path" if self.path_column == [name] else name

    def known_fields(self) -> Schema:
        return (
            super()
            .known_fields()
            .minus(self.path_column)
            .plus({self._renamed(n): PATH_FIELD for n in self.path_column})
        )

    def read_files(self, files: list[str], context: ReadContext) -> tuple[Table, Sequence[int]]:
        table, sizes = super().read_files(files, context)
        if not table.fields:
            return table, sizes
        for name in self.path_column:
            if name not in table.fields and name not in context.optional:
                hint = alternatives(name, table.fields, "columns")
                raise SpecError("unknown-field", f"the manifest has no column '{name}'", hint, ("path_column",))
            if self._renamed(name) != name and "path" in table.fields:
                message = f"'{name}' is to be renamed 'path', but the manifest has a column of that name"
                raise SpecError("invalid-value", message, "List both under `path_column`.", ("path_column",))
            listed = table.columns.get(name)
            if isinstance(listed, Text):
                table = table.plus(name, PATH_FIELD, self._resolved(listed, files, sizes))
        fields = {self._renamed(name): field for name, field in table.fields.items()}
        columns = {self._renamed(name): column for name, column in table.columns.items()}
        return replace(table, fields=fields, columns=columns), sizes

    def _resolved(self, listed: Text, files: list[str], sizes: Sequence[int]) -> Text:
        paths: list[bytes] = []
        for file, size in zip(files, sizes, strict=True):
            root = os.fsencode(self.root or parent(file))
            words = listed.take(np.arange(len(paths), len(paths) + size))
            paths += [word and _resolved_path(root, word) for word in words]
        return Text.coded(np.arange(len(paths)), paths)


def _resolved_path(root: bytes, listed: bytes) -> bytes:
    if b"://" in root or b"://" in listed:
        return os.fsencode(joined(os.fsdecode(root), os.fsdecode(listed).replace("\\", "/")))
    path = os.path.normpath(os.path.join(root, listed.replace(b"\\", b"/")))
    return path if listed.isascii() else os.fsencode(as_on_disk(os.fsdecode(path)))
