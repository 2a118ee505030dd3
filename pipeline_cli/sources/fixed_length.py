"""The `fixed_length` source, which cuts binary files into records of one size."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, Self

import numpy as np
from pydantic import model_validator

from pipeline_cli.core.diagnostics import Diagnostic
from pipeline_cli.core.fields import DType, Field, Schema
from pipeline_cli.core.options import Natural, Options, Positive, invalid, option
from pipeline_cli.io.locations.failures import FILE_ERRORS
from pipeline_cli.io.tables.columns import Dense
from pipeline_cli.io.tables.table import Origins, Table
from pipeline_cli.sources.base import FileSource, ReadContext, unreadable
from pipeline_cli.sources.reading.binary import file_bytes, total_size


class PackedField(Options):
    """One field of a fixed-length record."""

    main = "dtype"
    dtype: DType = option("A numeric type.")
    shape: list[Positive] = option("The field's dimensions; none for a single value.", [])


class FixedLength(FileSource):
    """Binary records of one size, as in MNIST and CIFAR. Gives the `fields`, or else the bytes as `record`."""

    type: Literal["fixed_length"]
    fields: dict[str, PackedField] | None = option("The fields, in the record's order.", None, min_length=1)
    record_bytes: Positive | None = option("A record's size. With `fields`, bytes past them are padding.", None)
    header_bytes: Natural = option("Bytes before the first record of each file.", 0)
    footer_bytes: Natural = option("Bytes after the last record of each file.", 0)
    byte_order: Literal["little", "big"] = option("The order of a number's bytes.", "little")

    @model_validator(mode="after")
    def _has_layout(self) -> Self:
        if not self.fields and not self.record_bytes:
            raise invalid("give the record's `fields`, or its size as `record_bytes`", code="missing-key")
        for name, field in self.known_fields().fields.items():
            if field.is_text:
                raise invalid("a fixed-length field is numeric; read text as uint8", at=("fields", name))
        needed = sum(field.nbytes for field in self.known_fields().fields.values())
        if needed > (self.record_bytes or needed):
            raise invalid(f"the fields take {needed} bytes, more than 'record_bytes'", at=("record_bytes",))
        if max(needed, self.record_bytes or 0) >= 2**31:
            raise invalid("a record should be under 2 GB")
        return self

    def known_fields(self) -> Schema:
        if not self.fields:
            return Schema({"record": Field("uint8", (self.record_bytes,))})
        return Schema({name: Field(packed.dtype, tuple(packed.shape)) for name, packed in self.fields.items()})

    def read_files(self, files: list[str], context: ReadContext) -> tuple[Table, Sequence[int]]:
        fields, order = self.known_fields().fields, "<" if self.byte_order == "little" else ">"
        formats = [(np.dtype(field.dtype).newbyteorder(order), field.shape) for field in fields.values()]  # type: ignore[arg-type]
        size = self.record_bytes or sum(field.nbytes for field in fields.values())
        record = np.dtype({"names": list(fields), "formats": formats, "itemsize": size})
        parts, faults = [], []
        key, source_size = self.store_key(files), total_size(files)
        for file in files:
            records = np.zeros(0, record)
            try:
                data = file_bytes(file, source_size)
            except FILE_ERRORS as error:
                faults.append(unreadable(file, error))
            else:
                body = len(data) - self.header_bytes - self.footer_bytes
                if body < 0 or body % size:
                    faults.append(_misfit(file, body, size))
                else:
                    records = data[self.header_bytes :][:body].view(record)
            parts.append(records)
        sizes = [len(part) for part in parts]
        columns = {name: Dense(*(part[name] for part in parts)) for name in fields}
        origins = Origins(files, sizes)
        return Table(fields, columns, sum(sizes), key, origins, faults=faults, inputs=files), sizes


def _misfit(file: str, body: int, size: int) -> Diagnostic:
    message = f"{body % size:,} bytes are left over after {body // size:,} records of {size:,} bytes"
    if body < 0:
        message = "the file is shorter than its header"
    hint = "Check `header_bytes`, `footer_bytes` and the record's size; or the file was cut short."
    return Diagnostic("bad-file", message, file, hint=hint, ends_file=True)
