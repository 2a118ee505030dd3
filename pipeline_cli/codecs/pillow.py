"""Decodes any image that Pillow reads, or says exactly what is wrong with it."""

from __future__ import annotations

import contextlib
import io
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps, UnidentifiedImageError

from pipeline_cli import limits
from pipeline_cli.images.suffixes import is_heic
from pipeline_cli.locations.access import open_file, size_of
from pipeline_cli.wording import install_command

# The stated limit is higher than Pillow's own, and is checked here with a clearer message.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
# The starts of the PNG chunks that may hold an orientation.
_ORIENTING = re.compile(rb"eXIf|(tE|zT|iT)Xt(XML:com.adobe.xmp|Raw profile type exif)")


@dataclass(frozen=True)
class Header:
    height: int
    width: int
    file_bytes: int


@contextlib.contextmanager
def _opened(content: bytes | str) -> Iterator[ImageFile.ImageFile]:
    """Raises ValueError for whatever goes wrong while the image is open."""
    try:
        with io.BytesIO(content) if isinstance(content, bytes) else _seekable(content) as file, _open(file) as image:
            if image.width * image.height > limits.IMAGE_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError:
        raise ValueError(f"the image is over the limit of {limits.IMAGE_PIXELS:,} pixels") from None
    except UnidentifiedImageError:
        raise ValueError("the file is empty" if content == b"" else "this is not an image in a known format") from None
    except (OSError, SyntaxError, EOFError, IndexError, RuntimeError) as error:
        raise ValueError(getattr(error, "strerror", None) or f"the image is damaged: {error}") from None


def _seekable(address: str) -> IO[bytes]:
    file = open_file(address)
    if file.seekable():
        return file
    with file:
        return io.BytesIO(file.read())


def _open(file: IO[bytes]) -> ImageFile.ImageFile:
    if is_heic(file.read(64)):
        try:
            import pillow_heif
        except ImportError:
            raise ValueError(f"a HEIC image needs pillow-heif: run {install_command('heic')}") from None
        pillow_heif.register_heif_opener()
    return Image.open(file)


def _is_on_its_side(image: ImageFile.ImageFile) -> bool:
    """By EXIF or XMP. Pillow decodes a PNG to look for them, so that is asked only of one that has either."""
    if image.format == "TIFF" or (image.format == "PNG" and not (image.fp and _may_be_turned(image.fp))):
        # A TIFF's size is upright already.
        return False
    return image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)


def _may_be_turned(png: IO[bytes]) -> bool:
    place = png.seek(8)
    while True:
        head = png.read(32)
        if len(head) < 8 or head[4:8] == b"IEND":
            return False
        if _ORIENTING.match(head, 4):
            return True
        place = png.seek(place + int.from_bytes(head[:4]) + 12)


def read_header(content: bytes | str) -> Header:
    """The upright size of an image, given its bytes or its path."""
    with _opened(content) as image:
        height, width = image.size if _is_on_its_side(image) else image.size[::-1]
        return Header(height, width, len(content) if isinstance(content, bytes) else size_of(content))


def orientation(content: bytes) -> int:
    with _opened(content) as image:
        return image.getexif().get(ExifTags.Base.Orientation, 1)


def is_transparent(content: bytes) -> bool:
    """Whether any pixel is. Many opaque images have an alpha channel."""
    with _opened(content) as image:
        return image.has_transparency_data and bool(np.asarray(image.convert("RGBA"))[..., 3].min() < 255)


def decode(
    content: bytes,
    channels: int,
    dtype: str | None,
    *,
    palette_indices: bool = False,
    background: tuple[int, ...] | None = None,
) -> np.ndarray:
    with _opened(content) as opened:
        is_deep = opened.mode.startswith(("I", "F")) or ";16" in str(opened.tile[0][3] if opened.tile else "")
        is_deep = is_deep and opened.format != "BMP"
        if is_deep and dtype is None:
            raise ValueError("the image has over 8 bits a channel; give `decode` a dtype (uint8 scales it down)")
        image = ImageOps.exif_transpose(opened)
        if image.mode.startswith(("I", "F")):
            return _from_deep_grey(np.asarray(image), channels, str(dtype))
        if is_deep and dtype != "uint8" and opened.format == "PNG" and background is None:
            from pipeline_cli.codecs import deep_png

            return deep_png.decode(content, channels, opened.getexif().get(ExifTags.Base.Orientation, 1)).astype(dtype)
        if is_deep and dtype != "uint8":
            where = "in a PNG" if background is None else "with no `background`"
            raise ValueError(f"16-bit colour keeps its depth only {where}; give `decode` the dtype uint8")
        if background is not None and image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, background), image.convert("RGBA"))
        if palette_indices and image.mode == "P":
            image = Image.fromarray(np.asarray(image))
        elif image.mode == "P":
            image = image.convert("RGBA")
        pixels = np.asarray(image.convert(_MODES[channels])).reshape(image.height, image.width, channels)
    return widened(pixels, dtype)


def stored_values(content: bytes) -> np.ndarray:
    """One number for each pixel: a palette's index, or the level of grey. Raises ValueError for colours."""
    with _opened(content) as opened:
        image = ImageOps.exif_transpose(opened)
        pixels = np.asarray(image.convert("RGB") if image.mode in ("CMYK", "YCbCr") else image)
    if pixels.ndim == 3 and pixels.shape[2] > 2 and (pixels[..., 1:3] != pixels[..., :1]).any():
        raise ValueError("the mask is in colour; list each class's colour under `colors`")
    # A painted layer keeps its shape in alpha, under one colour.
    is_in_alpha = image.mode in ("LA", "RGBA") and not np.ptp(pixels[..., 0]) and pixels[..., -1].min() < 255
    if pixels.ndim == 3:
        pixels = pixels[..., -1 if is_in_alpha else 0]
    return np.where(pixels, 1, 0).astype(np.uint8) if pixels.dtype == bool else pixels


def widened(pixels: np.ndarray, dtype: str | None) -> np.ndarray:
    """8-bit pixels in the type that was asked for."""
    return pixels.astype(np.uint16) * 257 if dtype == "uint16" else pixels.astype(dtype or "uint8", copy=False)


def _from_deep_grey(grey: np.ndarray, channels: int, dtype: str) -> np.ndarray:
    if dtype != "float32" and (grey.dtype.kind == "f" or grey.min() < 0 or grey.max() > 65535):
        raise ValueError(f"the image's values do not fit {dtype}; give `decode` the dtype float32")
    planes = [grey] * min(channels, 3)
    if channels == 4:
        planes.append(np.full(grey.shape, 65535))
    pixels = np.stack(planes, axis=-1)
    return (pixels >> 8 if dtype == "uint8" else pixels).astype(dtype)
