"""What a source does to the values that it reads, as ops, for records that reach an exported model directly."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import tensorflow as tf

from pipeline_cli.core.fields import Field, label_text
from pipeline_cli.core.frameworks import Tensor
from pipeline_cli.core.kinds import VALUE
from pipeline_cli.core.options import Scalar
from pipeline_cli.io.tables.cells import spelling
from pipeline_cli.io.tables.markers import MISSING
from pipeline_cli.sources.base import Source
from pipeline_cli.sources.csv.blocks import PADDING


@dataclass(frozen=True)
class ServedValue:
    """How the source reads one field: whether from delimited text, what marks a gap there, and what fills it."""

    field_spec: Field
    is_delimited: bool = False
    markers: tuple[str, ...] = ()
    default: Scalar | None = None

    @property
    def field(self) -> Field:
        """Whole numbers become floats where a marker may stand for a gap or a fraction."""
        is_whole = self.default is not None and not isinstance(self.default, float)
        if self.field_spec.is_integer and self._codes() and not is_whole:
            return replace(self.field_spec, dtype="float64")
        return self.field_spec

    def read(self, values: Tensor, dtype: str | None) -> Tensor:
        if self.field_spec.is_text:
            return self._text(values)
        if self.field_spec.dtype == "bool":
            return values
        values = tf.cast(values, dtype)
        is_float = values.dtype.is_floating
        if not self.is_delimited or (self.default is None and not is_float):
            return values
        compared = values if is_float else tf.cast(values, tf.float64)
        is_missing = tf.math.is_nan(compared) | _among(compared, self._codes())
        return tf.where(
            is_missing, values.dtype.as_numpy_dtype(math.nan if self.default is None else self.default), values
        )

    def _text(self, values: Tensor) -> Tensor:
        is_boolean = self.field_spec.spelling is not None
        if self.is_delimited:
            values = tf.strings.regex_replace(values, f"^[{PADDING}]+|[{PADDING}]+$", "")
            is_missing = _among(values, ["", *self.markers, *(MISSING if is_boolean else ())])
            values = tf.where(is_missing, spelling(self.default), values)
        if is_boolean:
            for truth in (True, False):
                values = tf.where(
                    tf.strings.lower(values) == spelling(truth), label_text(truth, self.field_spec), values
                )
        return values

    def _codes(self) -> list[float]:
        codes = []
        for marker in self.markers:
            with contextlib.suppress(ValueError):
                codes.append(float(marker))
        return codes


def served_values(source: Source, fields: Mapping[str, Field]) -> dict[str, ServedValue]:
    """For the fields whose values the source reads from its files."""
    served = {}
    for name, field in fields.items():
        if field.kind != VALUE:
            continue
        served[name] = ServedValue(field)
        if cells := source.reader_of(name, fields).text_cells():
            served[name] = ServedValue(field, True, tuple(cells.missing), cells.defaults.get(name))
    return served


def _among(values: Tensor, known: list[float] | list[str]) -> Tensor:
    return tf.reduce_any(values[..., None] == tf.constant(known, values.dtype), -1)
