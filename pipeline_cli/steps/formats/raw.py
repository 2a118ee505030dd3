"""Numbers laid end to end, with no header."""

from __future__ import annotations

import functools

import numpy as np

from pipeline_cli.core.fields import Field, shape_text
from pipeline_cli.steps.base import Scope
from pipeline_cli.steps.formats.base import Codec, FileFormat


class RawFormat(FileFormat):
    name = "raw"
    own_options = ("shape",)

    def result(self, scope: Scope) -> Field:
        return Field(self.step.dtype or "uint8", (None,) if self.step.shape is None else tuple(self.step.shape))

    def codec(self, scope: Scope) -> Codec:
        return functools.partial(_decode, field=self.result(scope))


def _decode(content: bytes, field: Field) -> np.ndarray:
    shape = field.shape or ()
    try:
        return np.frombuffer(content, field.dtype).reshape([size or -1 for size in shape])
    except ValueError:
        raise ValueError(f"{len(content):,} bytes do not make {field.dtype}{shape_text(shape)}") from None
