"""What the formats share: the base class, and the columns in which any of them holds a record's fields."""

from __future__ import annotations

import importlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from typing import IO, Any, ClassVar, NamedTuple

import numpy as np

from pipeline_cli.core.diagnostics import PipeError, refusal
from pipeline_cli.core.fields import Field
from pipeline_cli.core.kinds import BYTES
from pipeline_cli.sources.shards.index import FormatName

# Some records. Each column is an array with a row for each record, or a list with a value for each.
Columns = dict[str, Any]
SUFFIXES: dict[FormatName, str] = {"parquet": ".parquet", "tfrecord": ".tfrecord", "webdataset": ".tar"}
# What a reader gathers before it hands records on: enough to spread its fixed costs, and little to hold.
RECORDS_PER_READ = 2**14
BYTES_PER_READ = 2**24


class Piece(NamedTuple):
    """Consecutive records of a shard."""

    # Each record's number in its split.
    numbers: np.ndarray
    columns: Columns
    # For each field that was read from files, the ending of each file's name, such as `jpg`.
    endings: Mapping[str, list[str]]


class ShardFormat(ABC):
    """Writes and reads records of some fields. The same records must always give the same bytes."""

    # How many bytes of records it is given at once.
    piece_bytes: ClassVar[int] = 2**20
    # What it adds to each record and to each of its values, in bytes, for cutting shards near the size asked for.
    record_overhead: ClassVar[int] = 0
    value_overhead: ClassVar[int] = 0
    # The bytes of the largest record that it can hold.
    largest_record: ClassVar[int]
    # Whether its text must be UTF-8. Bytes of any other sort then need a field of the kind `bytes`.
    needs_unicode: ClassVar[bool] = False
    # Whether `read` gives the start and the end in the file of each value that `is_content`, and not its bytes.
    gives_spans: ClassVar[bool] = True

    def __init__(self, fields: Mapping[str, Field]) -> None:
        """Raises PipeError for a field that the format cannot hold."""
        self.fields = dict(fields)
        for name, field in fields.items():
            if field.dtype is None or field.shape is None:
                raise cannot_hold(name, "its type is not known", "Declare it under the function's `outputs`.")
            if needs_shape(field):
                if shape_column(name) in fields:
                    raise cannot_hold(shape_column(name), f"that name is needed for the shapes of '{name}'")
                self.fields[shape_column(name)] = Field("int64", (len(field.shape),))

    def overhead(self) -> int:
        """The bytes that a record takes besides its values."""
        return self.record_overhead + self.value_overhead * len(self.fields)

    @abstractmethod
    def write(self, file: IO[bytes], pieces: Iterable[Piece]) -> None:
        """Writes a whole shard. The pieces have a column for each of `fields`."""

    @abstractmethod
    def read(self, address: str) -> Iterator[Columns]:
        """A shard's records, in which an array may have lost its shape. Raises ValueError, OSError or PipeError."""


def gathered(records: Iterable[tuple[Mapping[str, Any], int]]) -> Iterator[Columns]:
    """The columns of as many records as a read holds. Each record comes with the bytes that it takes in memory."""
    columns: Columns = {}
    count = size = 0
    for record, own_size in records:
        for name, value in record.items():
            columns.setdefault(name, []).append(value)
        count, size = count + 1, size + own_size
        if count == RECORDS_PER_READ or size > BYTES_PER_READ:
            yield columns
            columns, count, size = {}, 0, 0
    if count:
        yield columns


def format_named(name: FormatName) -> type[ShardFormat]:
    """Each is imported only once it is asked for, since `validate` does without their libraries."""
    format: type[ShardFormat] = importlib.import_module(f"{__package__}.{name}").FORMAT
    return format


def cannot_hold(name: str, cause: str, hint: str = "Put a `rename` or a `drop` for it first.") -> PipeError:
    return refusal("unwritable-field", f"the field '{name}' cannot be written: {cause}", hint=hint)


def is_content(field: Field) -> bool:
    """Whether each value is the bytes of one file."""
    return field.kind == BYTES and field.shape == ()


def needs_shape(field: Field) -> bool:
    """Whether the number of a record's values does not tell their shape, so that another column must."""
    shape = field.shape or ()
    return None in shape and (shape.count(None) > 1 or 0 in shape)


def shape_column(name: str) -> str:
    return f"{name}.shape"


def with_shapes(columns: Columns, fields: Mapping[str, Field]) -> Columns:
    """With a column of shapes for each field that needs one."""
    ragged = [name for name, field in fields.items() if needs_shape(field)]
    return columns | {shape_column(name): np.array([it.shape for it in columns[name]], np.int64) for name in ragged}
