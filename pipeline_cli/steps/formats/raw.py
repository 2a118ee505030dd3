"""The format `raw`: numbers laid end to end, with no header."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from pipeline_cli.core.fields import DType, Field, shape_text
from pipeline_cli.core.options import Positive, option
from pipeline_cli.steps.base import Scope
from pipeline_cli.steps.formats.base import Codec, FileFormat, array_of_numbers
from pipeline_cli.steps.kernels import conformed


class ArrayFormat(FileFormat):
    """A format whose files each hold an array of any type and shape."""

    dtype: DType | None = option("Raw is uint8.", None)
    shape: list[Positive | None] | None = option("The shape of an `npy` or `raw` array; `null` varies.", None)


class RawFormat(ArrayFormat):
    """Reads a file's bytes as numbers of `dtype`."""

    name = "raw"

    def result(self, scope: Scope) -> Field:
        return Field(self.dtype or "uint8", (None,) if self.shape is None else tuple(self.shape))

    def codec(self, scope: Scope) -> Codec:
        return functools.partial(_decode, field=self.result(scope))

    def encoded(self, value: Any, scope: Scope) -> bytes:
        return conformed(self.output, array_of_numbers(value), self.result(scope)).tobytes()


def _decode(content: bytes, field: Field) -> np.ndarray:
    shape = field.shape or ()
    try:
        return np.frombuffer(content, field.dtype).reshape([size or -1 for size in shape])
    except ValueError:
        raise ValueError(f"{len(content):,} bytes do not make {field.dtype}{shape_text(shape)}") from None
