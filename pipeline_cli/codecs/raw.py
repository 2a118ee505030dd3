"""Numbers laid end to end, with no header."""

from __future__ import annotations

import numpy as np

from pipeline_cli.schema import Field, shape_text


def decode(content: bytes, about: Field) -> np.ndarray:
    shape = about.shape or ()
    try:
        return np.frombuffer(content, about.dtype).reshape([size or -1 for size in shape])
    except ValueError:
        raise ValueError(f"{len(content):,} bytes do not make {about.dtype}{shape_text(shape)}") from None
