"""Reads the PIL images that a program's records may hold."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from pipeline_cli.core.fields import Field
from pipeline_cli.modalities.image.formats.image import WHITE, ImageFormat
from pipeline_cli.modalities.image.kinds import Image
from pipeline_cli.sources.objects.values import ObjectType

# Pillow's modes whose one channel has more than 8 bits, which a conversion would clip.
_DEEP_MODES = {"I": "int32", "F": "float32", "I;16": "uint16", "I;16B": "uint16", "I;16L": "uint16"}
_GREY_MODES = {"1", "L", "LA", *_DEEP_MODES}


class PillowImages(ObjectType):
    """Upright and on white, as `decode` gives them. They have one channel if all are grey, and else three."""

    def matches(self, value: Any) -> bool:
        return "PIL.Image" in sys.modules and isinstance(value, sys.modules["PIL.Image"].Image)

    def field(self, values: Sequence[Any]) -> Field:
        modes = {image.mode for image in values}
        dtype = np.result_type(*(_DEEP_MODES.get(mode, "uint8") for mode in modes)).name
        return Field(dtype, (None, None, 1 if modes <= _GREY_MODES else 3), Image())

    def file_format(self, field: Field) -> ImageFormat | None:
        # Of floats, it is not known how they were scaled.
        shape, is_whole = field.shape or (), field.dtype in ("uint8", "uint16")
        if type(field.apparent_kind) is not Image or not is_whole or len(shape) != 3 or shape[-1] not in (1, 3):
            return None
        return ImageFormat.model_validate(
            {"channels": shape[-1], "dtype": None if field.dtype == "uint8" else field.dtype}
        )

    def array(self, value: Any, field: Field) -> np.ndarray:
        from pipeline_cli.modalities.image.codecs.in_memory import upright_copy
        from pipeline_cli.modalities.image.codecs.pillow import widened
        from pipeline_cli.modalities.image.codecs.transparency import on_ground

        image, channels = upright_copy(value), (field.shape or (3,))[-1] or 3
        if image.mode in _DEEP_MODES:
            pixels = np.asarray(image)[..., None]
        elif image.has_transparency_data:
            rgba = on_ground(np.array(image.convert("RGBA")), WHITE)
            pixels = rgba[..., : 1 if image.mode in _GREY_MODES else 3]
        else:
            mode = "L" if image.mode in _GREY_MODES else "RGB"
            pixels = np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode)))
        if pixels.shape[2] > channels or not np.can_cast(pixels.dtype, str(field.dtype)):
            raise ValueError(f"its mode is {image.mode}, which {field} cannot hold")
        if pixels.dtype == np.uint8:
            pixels = widened(pixels, field.dtype)
        return np.array(np.broadcast_to(pixels, (*pixels.shape[:2], channels)), field.dtype, order="C")


OBJECT_TYPES = [PillowImages()]
