"""Kernels: the functions that do the work of a map or a filter, from NumPy arrays to NumPy arrays."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from pipeline_cli.core.fields import Field, shape_text
from pipeline_cli.io.tables.columns import objects, to_bytes
from pipeline_cli.steps.blocks import Block, Record

# Given a field's name, a shape and a type, an array to write that field into. It may be a part of the batch itself.
FieldAllocator = Callable[[str, tuple[int, ...], Any], np.ndarray]
# Given a record's number in its block, sets the record's fields. It may write one into the place given for it.
RecordFunction = Callable[[int, Record, Record], None]


@dataclass(frozen=True)
class BlockKernel:
    """Gives the fields that it writes, from arrays alone. It leaves those as they are, and may be called again."""

    run: Callable[[Block, FieldAllocator], Block]
    # Whether it also takes a list of arrays for a field. If not, a block is cut wherever a shape changes.
    takes_lists: bool = False


@dataclass(frozen=True)
class RecordKernel:
    """Neighbours of this kind all finish one record before the next is begun, so few large arrays are held."""

    # Takes a block's keys, so that it can draw for all of them at once.
    start: Callable[[np.ndarray], RecordFunction]
    # Sees each block first, so that it can ask for all its files at once.
    fetch_ahead: Callable[[Block], None] = lambda block: None
    # Given the only node that will see what it writes, it may offer to skip what that node ignores. The offer stands in
    # for `start`, and takes the whole block.
    before: Callable[[Any], Callable[[Block], RecordFunction] | None] = lambda node: None


Kernel = BlockKernel | RecordKernel


class RecordError(Exception):
    """What is wrong with a record. With no code, the message is only a cause, and the step is named before it."""

    def __init__(
        self,
        message: str,
        code: str | None = None,
        hint: str | None = None,
        *,
        file: str | None = None,
        key: int | None = None,
    ) -> None:
        super().__init__(message)
        self.message, self.code, self.hint, self.file, self.key = message, code, hint, file, key

    def shifted(self, first: int) -> RecordError:
        """For a reader's error, as it is in a table in which the reader's own begins at the position `first`."""
        return self


class LeftOut(RecordError):
    """A reader's answer for a record that an earlier filter leaves out. What is made of it goes too, with no word."""


class Reader(Protocol):
    """Gives records by key, as the steps before some node give them. See `Traits.reads_others`.

    Both methods raise RecordError for a bad record, which a kernel may let pass: it is then reported as that record's.
    """

    def block(self, keys: np.ndarray) -> Block:
        """A large value may come as a view, in a list."""

    def record(self, key: int) -> Record:
        """It is held for a while, so asking again is cheap. Its arrays are read-only."""

    def release(self) -> None: ...


def conformed(name: str, value: Any, field: Field) -> np.ndarray:
    """The value as the field declares it. Raises ValueError or TypeError if it cannot be."""
    if value is None:
        raise ValueError(f"'{name}' is None")
    array = np.asarray(value, object if field.is_text else None)
    if field.is_text:
        array = objects([to_bytes(it if isinstance(it, bytes) else str(it)) for it in array.flat]).reshape(array.shape)
    elif array.dtype != field.dtype:
        if field.is_integer and array.size and array.dtype.kind in "iuf":
            limits, low, high = np.iinfo(str(field.dtype)), array.min(), array.max()
            if not limits.min <= low <= high <= limits.max:
                raise ValueError(f"'{name}' has values from {low} to {high}, which {field.dtype} cannot hold")
        array = np.asarray(value, field.dtype)
    if field.shape is not None and array.shape != field.shape:
        sizes = zip(field.shape, array.shape, strict=False)
        if array.ndim != len(field.shape) or any(wanted not in (None, found) for wanted, found in sizes):
            raise ValueError(f"'{name}' has the shape {list(array.shape)}, not {shape_text(field.shape)}")
    return array
