"""Makes a file of a program's PIL image or array, which `decode` then reads as it would any other."""

from __future__ import annotations

import io
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from pipeline_cli.core import limits
from pipeline_cli.steps.formats.base import array_of_numbers

# A TIFF with no compression is the quickest to write and to read, but only PNG keeps any mode's transparent colour.
_PNG_MODES = ("1", "P")


def image_file(value: Any) -> bytes:
    """Raises ValueError with the cause."""
    if isinstance(value, Image.Image):
        image = value
        _check_size(image.width * image.height)
    else:
        pixels = _checked(array_of_numbers(value))
        if pixels.dtype == np.uint16 and pixels.ndim == 3:
            from pipeline_cli.modalities.image.codecs import deep_png

            return deep_png.encode(pixels)
        image = Image.fromarray(pixels)
    # This is a copy, since saving an image changes it, and another thread may have the same one.
    upright, file = upright_copy(image), io.BytesIO()
    if upright.mode in _PNG_MODES or "transparency" in upright.info:
        upright.save(file, "PNG", compress_level=0)
    else:
        upright.save(file, "TIFF", compression="raw")
    return file.getvalue()


def upright_copy(image: Image.Image) -> Image.Image:
    """Raises ValueError or OSError with the cause."""
    try:
        return ImageOps.exif_transpose(image)
    except AssertionError:
        # Pillow reads the pixels only now, and asserts that it still has the file.
        raise ValueError("its file was closed before its pixels were read; call its `load()` first") from None


def _check_size(pixels: int) -> None:
    if pixels > limits.IMAGE_PIXELS:
        raise ValueError(f"the image is over the limit of {limits.IMAGE_PIXELS:,} pixels")


def _checked(pixels: np.ndarray) -> np.ndarray:
    """As uint8 or uint16, and with no axis for a single channel."""
    shape = list(pixels.shape)
    if pixels.ndim == 3 and shape[2] == 1:
        pixels = pixels[..., 0]
    if not pixels.size or not (pixels.ndim == 2 or (pixels.ndim == 3 and shape[2] <= 4)):
        raise ValueError(f"an image is [height, width] or [height, width, channels], but this array is {shape}")
    _check_size(shape[0] * shape[1])
    if pixels.dtype == np.uint16:
        return pixels
    # Floats may go up to 1 or to 255, and a wrong guess would give a wrong answer with no word.
    if pixels.dtype.kind not in "iu" or pixels.min() < 0 or pixels.max() > 255:
        found = f"{pixels.dtype} from {pixels.min():.3g} to {pixels.max():.5g}"
        raise ValueError(f"pixels should be uint8, from 0 to 255, but these are {found}")
    return pixels.astype(np.uint8, copy=False)
