from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal, Self

from pydantic import model_validator

from pipeline_cli.locations.access import is_file, open_file
from pipeline_cli.locations.addresses import file_name, plain_name
from pipeline_cli.options import Names, invalid, option
from pipeline_cli.sources.base import Reading
from pipeline_cli.sources.parquet.delta import stale_files
from pipeline_cli.sources.reading.class_names import no_class_names, with_class_names
from pipeline_cli.sources.reading.declared import DeclaredColumn
from pipeline_cli.sources.reading.table_source import TableSource
from pipeline_cli.tables.table import Table


class Parquet(TableSource):
    """Parquet files, with one field per column. A struct's member is named `outer.inner`.

    Dates are text unless declared, durations are seconds, and a folder named `year=2024` gives a field.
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

    @model_validator(mode="after")
    def _declares_only_dates(self) -> Self:
        for name, column in self.columns.items():
            if column.dtype != "date":
                message = "Parquet has its own types, so only a date can be declared"
                raise invalid(message, "Change a type with the step `cast`.", at=("columns", name))
        return self

    def _declared(self) -> Mapping[str, DeclaredColumn]:
        return self.columns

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

    def _read_files(self, files: list[str], reading: Reading) -> tuple[Table, Sequence[int]]:
        from pipeline_cli.sources.parquet.reader import ColumnsLeftOut, ParquetReader

        reader = ParquetReader(files, self.fields, reading.expected)
        while True:
            try:
                table, sizes = self._assemble(files, reading, reader.read_file)
            except ColumnsLeftOut:
                continue
            self._check_declared(table, reading)
            if self.class_names:
                table = self._with_class_names(table, sizes, reading)
            return replace(table, remarks=[*table.remarks, *stale_files(files)]), sizes

    def _with_class_names(self, table: Table, sizes: Sequence[int], reading: Reading) -> Table:
        from pipeline_cli.sources.parquet.hub import shared_classes

        classes = shared_classes([file for file, size in zip(table.inputs, sizes, strict=True) if size], reading.store)
        if table.length and not (classes or reading.expected):
            raise no_class_names()
        return with_class_names(table, classes)
