"""The format `mask`: an image whose pixels are classes."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Self

import numpy as np
import pydantic
from pydantic import BeforeValidator, StringConstraints, ValidationError, model_validator

from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.fields import Field
from pipeline_cli.core.options import Natural, invalid, option
from pipeline_cli.modalities.image.formats.image import PictureFormat
from pipeline_cli.modalities.image.kinds import Mask
from pipeline_cli.modalities.image.pixels.colors import Color, checked_color, to_rgb
from pipeline_cli.steps.base import Scope
from pipeline_cli.steps.flow import Flow
from pipeline_cli.steps.formats.base import Codec

_WholeNumberKey = Annotated[str, StringConstraints(pattern=r"^\d{1,9}$")]
_ColorKey = Annotated[str, BeforeValidator(checked_color)]
# Each is a list in the order of the classes, or a mapping to a class.
Values = Annotated[list[Natural] | dict[_WholeNumberKey, Natural], pydantic.Field(min_length=1)]
Colors = Annotated[list[Color] | dict[_ColorKey, Natural], pydantic.Field(min_length=1)]

_BLACK_AND_WHITE = {0: 0, 255: 255}
_ONE_OF_THE_TWO = "a mask takes either `colors` or `values`, and other formats neither"


class MaskFormat(PictureFormat):
    """Reads an image file as one class index for each pixel.

    The path is replaced by indices of [height, width, 1]. The file may hold them as grey, with a palette, or as the
    alpha of one colour. Otherwise give `values: [0, 255]` or `colors: [black, "#804080"]`, or a mapping such as
    `values: {7: 0, 8: 1, 11: 1}` to merge some. `pipe init` writes those that it finds inside the masks' regions.

    JPEG and other lossy formats blur the values, so each pixel of such a file gets the nearest of `values` or `colors`.
    A whole region that is near none of them makes a bad record. With neither option, such a mask must be black and
    white, and gives 0 and 255. `snap: true` does the same for lossless masks with smoothed edges.

    A mask follows the first image through every later resize, crop, flip and rotation. It keeps its values:
    interpolation is nearest, and `rescale` and the colour steps leave it alone. Padding and the empty corners of a
    rotation get the target's `ignore_class`. Any other field follows in the same way once a step has listed it under
    `masks`.

    The path is a second `path_column` of a manifest, or comes from `beside` in a `files` source. There, a file with no
    partner is a bad record, and a partner is no record itself. Such a source takes its splits from Pascal VOC's
    `ImageSets/Segmentation` if that lies beside the images' folder, unless `pool_splits` is set.
    """

    name = "mask"
    summary = "A `mask` gives class indices, and follows its image from here on."
    default_output = None
    dtypes = ("uint8", "uint16", "int32", "int64")

    values: Values | None = option("For a mask, each class's stored value, or a class for each value.", None)
    colors: Colors | None = option("For a mask, each class's colour, or a class for each colour.", None)
    snap: bool | None = option(
        "For a mask, give each pixel the nearest of `values` or `colors`. By default only a JPEG or another lossy file "
        "is snapped.",
        None,
    )

    @model_validator(mode="after")
    def _classes_fit(self) -> Self:
        if self.colors and self.values:
            raise invalid(_ONE_OF_THE_TWO, at=("colors",))
        dtype = self.dtype or "uint8"
        for key, classes in (("colors", self.colors), ("values", self.values)):
            if classes and max(_classes_by(classes, str).values()) > np.iinfo(dtype).max:
                raise invalid(f"these classes do not fit {dtype}", "Give a larger `dtype`.", at=(key,))
        return self

    @classmethod
    def misplaced(cls, key: str, value: Any) -> ValidationError | None:
        return invalid(_ONE_OF_THE_TWO, at=(key,)) if key in ("colors", "values") else super().misplaced(key, value)

    def check_inputs(self, flow: Flow) -> None:
        if self.output == "path":
            raise SpecError("missing-key", "a mask needs the field with its path", "Add `field: mask`.", ("format",))

    def result(self, scope: Scope) -> Field:
        dtype, ignored_class = self.dtype or "uint8", scope.targets.get(self.output) or 0
        blank = ignored_class if ignored_class <= np.iinfo(dtype).max else 0
        return Field(dtype, (None, None, 1), Mask(blank=blank))

    def codec(self, scope: Scope) -> Codec:
        return _MaskCodec(str(self.result(scope).dtype), self.values, self.colors, self.snap)


def _classes_by(stored: list[Any] | dict[str, int], parse: Callable[[Any], Any]) -> dict[Any, int]:
    pairs = stored.items() if isinstance(stored, dict) else zip(stored, itertools.count())
    return {parse(value): index for value, index in pairs}


@dataclass(frozen=True)
class _MaskCodec:
    dtype: str
    # With neither, the stored values are the classes.
    values: Values | None = None
    colors: Colors | None = None
    # None snaps only lossy files.
    snap: bool | None = None

    def __call__(self, content: bytes) -> np.ndarray:
        """Raises ValueError with the cause."""
        from pipeline_cli.modalities.image.codecs import pillow

        if self.snap or (self.snap is None and pillow.is_lossy(content)):
            return self._snapped(content)
        if self.colors is not None:
            packed = pillow.decode(content, 3, "uint8") @ np.array([2**16, 2**8, 1], np.int32)
            known = _classes_by(self.colors, lambda color: int.from_bytes(bytes(to_rgb(color))))
            return self._mapped(packed, known, "the colour #{:06x}, which `colors` lacks")
        stored = pillow.stored_values(content)
        if self.values is not None:
            return self._mapped(stored, _classes_by(self.values, int), "the value {}, which `values` lacks")
        if stored.dtype != self.dtype:
            unfit = stored[stored.astype(self.dtype) != stored]
            if unfit.size:
                raise ValueError(f"the mask has the value {unfit[0]}, which {self.dtype} cannot hold; give it a dtype")
        return stored.astype(self.dtype, copy=False)[..., None]

    def _snapped(self, content: bytes) -> np.ndarray:
        """Each pixel's nearest class. With no `values` or `colors`, the mask must be black and white."""
        from pipeline_cli.modalities.image.codecs import pillow, soft_masks

        pixels = self._soft_pixels(content, pillow.is_lossy(content))
        if self.colors is not None:
            known = _classes_by(self.colors, to_rgb)
        else:
            levels = _BLACK_AND_WHITE if self.values is None else _classes_by(self.values, int)
            known = {(level,) * 3: index for level, index in levels.items() if level < 256} or {(0, 0, 0): 0}
        nearest = soft_masks.snapped(pixels, list(known))
        stray = soft_masks.unlisted_region(pixels, list(known), nearest)
        if self.colors is None and self.values is None and (stray or (pixels.any() and not nearest.any())):
            raise ValueError("the mask's values are blurred, as by JPEG; list those that it was drawn with as `values`")
        if stray:
            found = f"the value {pixels[stray][0]}, which `values`"
            if self.colors is not None:
                found = f"the colour #{pixels[stray].tobytes().hex()}, which `colors`"
            raise ValueError(f"at x {stray[1]}, y {stray[0]} the mask has a region of {found} lacks")
        return np.array(list(known.values()), self.dtype)[nearest][..., None]

    def _soft_pixels(self, content: bytes, is_lossy: bool) -> np.ndarray:
        """As RGB, also where the mask holds one value for each pixel."""
        from pipeline_cli.modalities.image.codecs import pillow, soft_masks

        if self.colors is None and not is_lossy:
            stored = pillow.stored_values(content)
            if stored.dtype != np.uint8:
                raise ValueError("only a mask of 8 bits can be snapped; remove `snap`")
            return np.dstack([stored] * 3)
        pixels = pillow.decode(content, 3, "uint8")
        if self.colors is None and not soft_masks.is_grey(pixels):
            raise ValueError(pillow.MASK_IN_COLOR)
        return pixels

    def _mapped(self, found: np.ndarray, known: Mapping[int, int], lacking: str) -> np.ndarray:
        keys = np.array(sorted(known))
        places = np.searchsorted(keys[:-1], found)
        unknown = np.argwhere(keys[places] != found)
        if len(unknown):
            row, column = unknown[0]
            raise ValueError(f"at x {column}, y {row} the mask has {lacking.format(found[row, column])}")
        return np.array([known[key] for key in keys.tolist()], self.dtype)[places][..., None]
