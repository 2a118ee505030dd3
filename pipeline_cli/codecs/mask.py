"""An image whose pixels are classes."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field, StringConstraints

from pipeline_cli.images.colors import Color, checked_color, to_rgb
from pipeline_cli.options import Natural

# Each is a list in the order of the classes, or a mapping to a class.
_Whole = Annotated[str, StringConstraints(pattern=r"^\d{1,9}$")]
Values = Annotated[list[Natural] | dict[_Whole, Natural], Field(min_length=1)]
Colors = Annotated[list[Color] | dict[Annotated[str, BeforeValidator(checked_color)], Natural], Field(min_length=1)]


def classes_by(stored: list[Any] | dict[str, int], parse: Callable[[Any], Any]) -> dict[Any, int]:
    pairs = stored.items() if isinstance(stored, dict) else zip(stored, itertools.count())
    return {parse(value): index for value, index in pairs}


@dataclass(frozen=True)
class MaskCodec:
    dtype: str
    # With neither, the stored values are the classes.
    values: Values | None = None
    colors: Colors | None = None

    def __call__(self, content: bytes) -> np.ndarray:
        """Raises ValueError with the cause."""
        from pipeline_cli.codecs import pillow

        if self.colors is not None:
            packed = pillow.decode(content, 3, "uint8") @ np.array([2**16, 2**8, 1], np.int32)
            known = classes_by(self.colors, lambda color: int.from_bytes(bytes(to_rgb(color))))
            return self._mapped(packed, known, "the colour #{:06x}, which `colors` lacks")
        stored = pillow.stored_values(content)
        if self.values is not None:
            return self._mapped(stored, classes_by(self.values, int), "the value {}, which `values` lacks")
        if stored.dtype != self.dtype and (misfits := stored[stored.astype(self.dtype) != stored]).size:
            raise ValueError(f"the mask has the value {misfits[0]}, which {self.dtype} cannot hold; give it a dtype")
        return stored.astype(self.dtype, copy=False)[..., None]

    def _mapped(self, found: np.ndarray, known: Mapping[int, int], lacking: str) -> np.ndarray:
        keys = np.array(sorted(known))
        places = np.searchsorted(keys[:-1], found)
        if len(unknown := np.argwhere(keys[places] != found)):
            row, column = unknown[0]
            raise ValueError(f"at x {column}, y {row} the mask has {lacking.format(found[row, column])}")
        return np.array([known[key] for key in keys.tolist()], self.dtype)[places][..., None]
