"""The `parquet` source: its options, and which files it reads."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal, Self

from pydantic import model_validator

from pipeline_cli.core.options import Names, invalid, option
from pipeline_cli.io.locations.access import is_file, open_file, stamp_files
from pipeline_cli.io.locations.addresses import file_name, parent, plain_name
from pipeline_cli.io.locations.compression import is_compressed
from pipeline_cli.io.tables.table import Table
from pipeline_cli.sources.base import ReadContext
from pipeline_cli.sources.parquet.present_files import delta_tables, present_files
from pipeline_cli.sources.reading.class_names import no_class_names, with_class_names
from pipeline_cli.sources.reading.declared import DeclaredColumn
from pipeline_cli.sources.reading.reshaping import ReshapingSource
from pipeline_cli.sources.reading.spans import SPAN, are_too_large_to_store
from pipeline_cli.sources.reading.table_source import TableSource


class Parquet(ReshapingSource, TableSource):
    """Parquet files, with one field per column. A struct's member is named `outer.inner`.

    A folder stands for its `.parquet` and `.pq` files, and for those with no suffix that start like Parquet.

    - Dates are text unless declared, and durations are seconds.
    - A folder named `year=2024` gives a field. It has the type that pandas or Spark recorded, or else the one that all
      of its values fit.
    - A column that cannot be read is left out with a notice, unless `fields` names it.
    - The Hugging Face hub's images are the field `image.bytes`, for `decode`. With `class_names: true`, the class -1 is
      a missing value.

    With the extra `delta`, a Delta table at any address gives the rows and columns of its present version. That covers
    checkpoints, deletion vectors and column mapping by name. A partition's folder or a glob inside the table gives the
    present rows there. Shallow clones, column mapping by id, and Iceberg and Hudi tables are the error
    `unsupported-table`.
    """

    suffixes = (".parquet", ".pq")

    type: Literal["parquet"]
    fields: Names | None = option(
        "The columns to read, those in folder names too. By default, all that can be read.", None, min_length=1
    )
    columns: dict[str, DeclaredColumn] = option("The columns that are dates, as in {day: date}.", {})
    class_names: bool = option(
        "Give class numbers as the names in the metadata that the Hugging Face hub writes.", False
    )
    plain_files: bool | None = option(
        "Read the files of a Delta, Iceberg or Hudi table as they lie, with the rows that it has deleted.", None
    )

    @model_validator(mode="after")
    def _declares_only_dates(self) -> Self:
        for name, column in self.columns.items():
            if column.dtype != "date":
                message = "Parquet has its own types, so only a date can be declared"
                raise invalid(message, "Change a type with the step `cast`.", at=("columns", name))
        return self

    def _declared(self) -> Mapping[str, DeclaredColumn]:
        return self.columns

    def for_new_data(self, paths: list[str]) -> Parquet:
        # How the run's own folder was read says nothing of this one.
        return self.model_copy(update={"path": paths, "plain_files": None})

    @classmethod
    def claims(cls, file: str) -> bool:
        return plain_name(file).endswith(cls.suffixes) or cls.recognises(file)

    @classmethod
    def recognises(cls, file: str) -> bool:
        """Hive, Athena and Spark write files with no suffix, or `.c000`. Any other suffix may mark a copy."""
        if not re.fullmatch(r"[^.]+(\.c\d+)?", file_name(file)) or not is_file(file):
            return False
        try:
            with open_file(file) as stream:
                return stream.read(4) == b"PAR1"
        except OSError:
            # It may be data, so reading it should report the fault.
            return True

    def find(self, patterns: list[str]) -> list[str]:
        if self.plain_files:
            return super().find(patterns)
        found = {pattern: TableSource.find(self, [pattern]) for pattern in patterns}
        return list(dict.fromkeys(file for pattern, files in found.items() for file in present_files(pattern, files)))

    def left_out(self) -> list[str]:
        """What a Delta table keeps of its earlier versions is no part of its data."""
        files = super().left_out()
        tables = {} if self.plain_files else delta_tables(files)
        return [file for file in files if parent(file) not in tables]

    def read_files(self, files: list[str], context: ReadContext) -> tuple[Table, Sequence[int]]:
        from pipeline_cli.sources.parquet.long_bytes import with_long_bytes
        from pipeline_cli.sources.parquet.reader import ColumnsLeftOut, ParquetReader

        tables = {} if self.plain_files else delta_tables(files)
        delta_files = {file: tables[parent(file)].files[file] for file in files if parent(file) in tables}
        # A commit may delete rows or rename columns, and leave every file as it is.
        logs = sorted({version.log for version in tables.values()})
        leaves_bytes = not (delta_files or any(map(is_compressed, files))) and are_too_large_to_store(
            files, context.store
        )
        reader = ParquetReader(files, self.fields, context.expected, delta_files, leaves_bytes)
        extra_key = [SPAN] if leaves_bytes else list(map(stamp_files, logs))
        while True:
            try:
                table, sizes = self.assemble(files, context, reader.read_file, *extra_key)
            except ColumnsLeftOut:
                continue
            table = with_long_bytes(table, files, sizes, context.store)
            self._check_declared(table, context)
            if self.class_names:
                table = self._with_class_names(table, sizes, context)
            if any(len(file.deleted) for file in delta_files.values()):
                # The files alone would not tell a lock which rows these are.
                table = replace(table, inputs=[*files, *(log[-1] for log in logs)])
            return table, sizes

    def _with_class_names(self, table: Table, sizes: Sequence[int], context: ReadContext) -> Table:
        from pipeline_cli.sources.parquet.hub import shared_classes

        classes = shared_classes([file for file, size in zip(table.inputs, sizes, strict=True) if size], context.store)
        if table.length and not (classes or context.expected):
            raise no_class_names()
        return with_class_names(table, classes)
