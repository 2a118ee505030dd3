"""Turns the dicts that a function yields into typed columns, in bounded memory.

A later record may widen a field's type, or show that its length varies. So all records first go to a file as they are,
and become columns once the types are known.
"""

from __future__ import annotations

import pickle
from collections.abc import Mapping
from dataclasses import replace
from typing import IO, Any, get_args

import numpy as np

from pipeline_cli.core.fields import FLOAT64_WHOLE, DType, Field, common_shape
from pipeline_cli.core.kinds import BYTES, VALUE
from pipeline_cli.core.wording import listing, quoted
from pipeline_cli.io.store.entries import Draft
from pipeline_cli.io.tables.stored import ColumnWriter
from pipeline_cli.steps.blocks import Record
from pipeline_cli.steps.expanding.base import as_column
from pipeline_cli.steps.kernels import RecordError, conformed

# Records are held as Python objects until they have about this many bytes.
_CHUNK_BYTES = 2**22
# What a value costs beside its content.
_VALUE_BYTES = 64


class _FieldValues:
    """Checks the values of one field, and works out a type and a shape that hold them all."""

    def __init__(self, name: str, known: Field | None) -> None:
        self.name, self.field, self._is_known = name, known, known is not None
        # The types of single values that are sure to fit, and so need no look.
        self._fitting: set[type] = set()
        self._has_gaps = self._has_items = False
        # A whole number that a float would round, if there has been one.
        self._large: int | None = None

    def checked(self, value: Any) -> Any:
        """The value to keep, which the function can no longer change. Raises ValueError, TypeError or OverflowError."""
        is_large = isinstance(value, int | np.integer) and abs(int(value)) > FLOAT64_WHOLE
        if type(value) in self._fitting and not is_large:
            return value
        kept = self._examined(value)
        self._large = int(value) if is_large else self._large
        if self._large and (self._has_gaps or self.final().is_float):
            message = f"'{self.name}' has gaps or fractions, so it is a float, and that would round {self._large}"
            self._large = None if is_large else self._large
            raise ValueError(f"{message}; yield such numbers as text")
        return kept

    def _examined(self, value: Any) -> Any:
        if value is None and (self.field is None or self.field.shape == ()):
            if self._is_known and self.field and not (self.field.is_text or self.field.is_float):
                raise ValueError(f"'{self.name}' is None, which {self.field} cannot hold")
            self._has_gaps = True
            return None
        array = np.array(value, object if isinstance(value, str | bytes) else None)
        found = self._field_of(array)
        if self._is_known and self.field:
            is_lossy = found.is_float and not self.field.is_float and (array != np.round(array)).any()
            if array.size and (found.is_text != self.field.is_text or is_lossy):
                raise ValueError(f"'{self.name}' is {quoted(value)}, not {self.field}")
        else:
            self._widen(found, is_empty=not array.size)
        assert self.field is not None
        if not array.ndim and (self.field.is_text or np.can_cast(array.dtype, self.field.array_type)):
            self._fitting |= {type(value)} if np.isscalar(value) else set()
        array = conformed(self.name, array, self.field if self._is_known else found)
        return array if array.ndim else array[()]

    def _field_of(self, array: np.ndarray) -> Field:
        if array.dtype.name in get_args(DType):
            return Field(array.dtype.name, array.shape)
        if not all(isinstance(item, str | bytes) for item in array.flat):
            odd = next(item for item in array.flat if not isinstance(item, str | bytes))
            raise TypeError(f"'{self.name}' holds {quoted(odd)}, which is neither text nor a number that NumPy has")
        is_binary = array.size and not array.ndim and isinstance(array[()], bytes)
        return Field("string", array.shape, BYTES if is_binary else VALUE)

    def _widen(self, found: Field, *, is_empty: bool) -> None:
        """An empty list tells nothing of its items."""
        field, had_items = self.field or found, self._has_items
        old, new = field.shape or (), found.shape or ()
        if old == (0,) and not had_items:
            old = (0, *new[1:]) if new else old
        if new == (0,) and old:
            new = (0, *old[1:])
        if (
            len(old) != len(new)
            or (self._has_gaps and new)
            or (had_items and not is_empty and field.is_text != found.is_text)
        ):
            raise ValueError(f"'{self.name}' is {found} here, but was {field if self.field else None} before")
        if not (is_empty or had_items):
            field = found
        elif not (is_empty or found.is_text):
            field = replace(field, dtype=np.result_type(field.array_type, found.array_type).name)
        self._has_items |= not is_empty
        self.field = replace(field, shape=common_shape(old, new))

    def final(self) -> Field:
        field = self.field or Field("float32")
        return Field("float64") if self._has_gaps and not (field.is_text or field.is_float) else field


class YieldedRecords:
    """Collects records, each with its parent's position, in a temporary file."""

    def __init__(
        self, file: IO[bytes], known: Mapping[str, Field], inputs: Mapping[str, Field], *, is_complete: bool
    ) -> None:
        """The `known` fields must be in every record, and if they are complete, no others may."""
        self._file, self._inputs, self._known, self._is_complete = file, inputs, known, is_complete
        self._values = {name: _FieldValues(name, field) for name, field in known.items()}
        self._chunk: list[tuple[int, list[Any]]] = []
        self._chunks = self._chunk_bytes = 0
        # The fields that have so far been the very values that the function was given.
        self._passed_on = set(inputs)
        # The bytes in the file.
        self.size = 0

    def add(self, parent: int, record: Any, given: Record) -> None:
        """Raises RecordError for a record that is unlike the others."""
        if not isinstance(record, Mapping):
            raise RecordError(f"the function should yield dicts of fields, but gave {quoted(record)}")
        if not self._is_complete and record.keys() >= self._known.keys() and all(isinstance(it, str) for it in record):
            self._values = {name: _FieldValues(name, self._known.get(name)) for name in record}
            self._is_complete = bool(record)
        if record.keys() != self._values.keys() or not record:
            wanted = listing(list(self._values)) if self._values else "some with names"
            raise RecordError(f"the function gave the fields {quoted(list(record))}, where {wanted} were expected")
        row = []
        for name, values in self._values.items():
            value = record[name]
            if name in self._passed_on and value is not given[name]:
                self._passed_on.remove(name)
            try:
                row.append(value := values.checked(value))
            except (ValueError, TypeError, OverflowError) as error:
                cause = str(error) if name in str(error) else f"'{name}' is no array: {error}"
                hint = "Types follow from train, unless `outputs` declares them." if name in self._known else None
                raise RecordError(f"'flat_map' failed: {cause}", "bad-record", hint) from None
            self._chunk_bytes += _VALUE_BYTES + (
                len(value) if isinstance(value, str | bytes) else getattr(value, "nbytes", 0)
            )
        self._chunk.append((parent, row))
        if self._chunk_bytes > _CHUNK_BYTES:
            self._flush()

    def _flush(self) -> None:
        pickle.dump(self._chunk, self._file, pickle.HIGHEST_PROTOCOL)
        self._chunk, self._chunks, self._chunk_bytes, self.size = [], self._chunks + 1, 0, self._file.tell()

    @property
    def passed_on(self) -> list[str]:
        return [name for name in self.fields() if name in self._passed_on and name not in self._known]

    def fields(self) -> dict[str, Field]:
        """With no record to tell, they are taken to be those that the function is given."""
        if not self._is_complete:
            return {**self._inputs, **self._known}
        fields = {name: values.final() for name, values in self._values.items()}
        return fields | {name: self._inputs[name] for name in self._passed_on & fields.keys() - self._known.keys()}

    def write(self, fields: Mapping[str, Field], is_kept: np.ndarray, draft: Draft) -> None:
        """The records of those parents that are kept, which go by position."""
        self._flush()
        self._file.seek(0)
        writer = ColumnWriter(draft)
        for _ in range(self._chunks):
            chunk = pickle.load(self._file)
            rows = [row for parent, row in chunk if is_kept[parent]]
            for number, (name, field) in enumerate(fields.items()):
                writer.append(name, as_column([_filled(row[number], field) for row in rows], field))


def _filled(value: Any, field: Field) -> Any:
    if value is None:
        return b"" if field.is_text else np.nan
    return value.reshape(0, *field.sizes[1:]) if field.shape and value.shape == (0,) else value
