"""A run of one column's values as a reader found them, and the type that holds all such runs."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from pipeline_cli.core.fields import FLOAT32_WHOLE, FLOAT64_WHOLE, Field, common_shape
from pipeline_cli.core.kinds import BYTES, Shape
from pipeline_cli.io.tables.columns import Text, objects, to_bytes
from pipeline_cli.io.tables.markers import boolean_words
from pipeline_cli.io.tables.tensors import serialize

Base = Literal["empty", "bool", "int", "float", "text", "bytes"]


@dataclass(frozen=True)
class CellKind:
    """The type that holds all values seen so far in a column. It only widens, so the rows' order does not matter."""

    base: Base = "empty"
    shape: Shape = ()
    # The dtype that the file or the spec gives, if it does.
    dtype: str | None = None
    gaps: bool = False
    # Whether float32 would change the whole part of a number.
    needs_float64: bool = False
    # Whether it holds whole numbers that no float holds exactly.
    exceeds_float64: bool = False
    # For booleans, one of them as the file wrote it, such as TRUE.
    spelling: str | None = None

    def widen(self, other: CellKind) -> CellKind:
        """Raises ValueError if one holds lists and the other does not."""
        gaps = self.gaps or other.gaps
        if "empty" in (self.base, other.base):
            return replace(other if self.base == "empty" else self, gaps=gaps)
        if len(self.shape) != len(other.shape):
            raise ValueError("mixes lists with single values, or lists of different depths")
        base: Base = "text"
        if self.base == other.base:
            base = self.base
        elif {self.base, other.base} == {"int", "float"}:
            base = "float"
        dtype = self.dtype if self.dtype == other.dtype else None
        if "uint64" in (self.dtype, other.dtype) and not dtype and (self.exceeds_float64 or other.exceeds_float64):
            # Neither int64 nor uint64 may hold all the values.
            base = "text"
        return CellKind(
            base,
            common_shape(self.shape, other.shape),
            "float64" if "float64" in (self.dtype, other.dtype) else dtype,
            gaps,
            self.needs_float64 or other.needs_float64,
            self.exceeds_float64 or other.exceeds_float64,
            self.spelling or other.spelling,
        )

    @property
    def field(self) -> Field:
        # A missing list becomes an empty one, so only single values make a column float.
        gaps = self.gaps and not self.shape
        shape = (None, *self.shape[1:]) if self.gaps and self.shape else self.shape
        if self.base == "bytes":
            return Field("string", shape, BYTES)
        if self.base == "text":
            return Field("string", shape)
        if self.base == "bool" and gaps:
            return Field("string", shape, spelling=self.spelling or "true")
        if self.base == "bool":
            return Field("bool", shape, spelling=self.spelling)
        if self.base == "int" and not gaps:
            return Field(self.dtype or "int64", shape)
        if self.exceeds_float64:
            return Field("string", shape)
        if self.base == "float" and self.dtype:
            return Field(self.dtype, shape)
        return Field("float64" if self.needs_float64 else "float32", shape)


@dataclass(frozen=True)
class Cells:
    """Some consecutive values of one column, as a reader parsed them.

    `values` is an array, text, or a list of arrays whose shapes differ. `missing` marks the empty cells.
    """

    values: np.ndarray | Text | list[np.ndarray]
    kind: CellKind
    missing: np.ndarray | None = None

    @classmethod
    def of_numbers(cls, values: np.ndarray, missing: np.ndarray | None = None, dtype: str | None = None) -> Cells:
        gaps = missing is not None and bool(missing.any())
        return cls(values, replace(_number_kind(values), dtype=dtype, gaps=gaps), missing if gaps else None)

    @classmethod
    def absent(cls, length: int) -> Cells:
        return cls(np.zeros(length), CellKind(gaps=length > 0), np.ones(length, bool))

    def without(self, unwanted: np.ndarray) -> Cells:
        """For single values only."""
        values, kept = self.values, ~unwanted
        missing = None if self.missing is None else self.missing[kept]
        if isinstance(values, Text):
            return Cells(values.recoded(values.codes[kept]), self.kind, missing)
        if self.kind.base == "empty":
            return Cells.absent(int(kept.sum()))
        cells = Cells.of_numbers(np.asarray(values)[kept], missing, self.kind.dtype)
        return replace(cells, kind=replace(cells.kind, spelling=self.kind.spelling))

    def stored_as(self, field: Field) -> np.ndarray | Text:
        """The values as a column of this field holds them."""
        if not field.is_static:
            return Text.of(map(serialize, self._rows(field)))
        if field.is_text and field.spelling:
            return self._booleans(field.spelling)
        if isinstance(self.values, Text):
            return self.values if field.is_text else np.full(len(self.values), np.nan, field.dtype)
        if field.is_text:
            return Text.of(self._spelled().flat, np.shape(self.values))
        values = np.asarray(self.values).astype(str(field.dtype))
        if self.missing is not None and self.missing.any():
            values[self.missing] = np.nan
        return values

    def _booleans(self, like: str) -> Text:
        """In one spelling, and with every kind of gap empty."""
        codes = np.zeros(len(self.values), np.int64)
        if self.kind.base == "bool":
            codes += np.asarray(self.values, np.int64) + 1
        if self.missing is not None:
            codes[self.missing] = 0
        return Text.coded(codes, [b"", *map(to_bytes, boolean_words(like))])

    def _spelled(self) -> np.ndarray:
        words = _spell(np.asarray(self.values))
        if self.missing is not None:
            words[self.missing] = b""
        return words

    def _rows(self, field: Field) -> list[np.ndarray]:
        rows = list(self.values.words(self.values.codes) if isinstance(self.values, Text) else self.values)
        nothing = np.zeros([0, *(size or 0 for size in (field.shape or ())[1:])])
        for row, value in enumerate(rows):
            if not np.size(value) or (self.missing is not None and self.missing[row]):
                rows[row] = nothing
        return [_spell(row) if field.is_text else row.astype(str(field.dtype)) for row in rows]


def spelling(value: Any) -> bytes:
    """A single value as text, spelled as JSON and YAML do."""
    if isinstance(value, str | bytes):
        return to_bytes(value)
    return b"" if value is None else str(value).lower().encode()


def _spell(values: np.ndarray) -> np.ndarray:
    return objects([spelling(value) for value in values.ravel().tolist()]).reshape(values.shape)


def _number_kind(values: np.ndarray) -> CellKind:
    shape = values.shape[1:]
    if values.dtype == bool:
        return CellKind("bool", shape)
    base: Base = "float" if values.dtype.kind == "f" else "int"
    flat = values.ravel()
    if not flat.size or not max(float(np.fmax.reduce(flat)), -float(np.fmin.reduce(flat))) > FLOAT32_WHOLE:
        return CellKind(base, shape)
    whole = flat if base == "int" else np.floor(flat[np.isfinite(flat)])
    with np.errstate(over="ignore"):
        needs_float64 = bool((whole.astype(np.float32) != whole).any())
    too_long = base == "int" and max(int(flat.max()), -int(flat.min())) > FLOAT64_WHOLE
    return CellKind(base, shape, needs_float64=needs_float64, exceeds_float64=too_long)
