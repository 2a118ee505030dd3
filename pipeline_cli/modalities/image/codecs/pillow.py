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

from pipeline_cli.core import limits
from pipeline_cli.core.wording import install_command
from pipeline_cli.io.locations.access import open_file, size_of
from pipeline_cli.modalities.image.codecs.transparency import on_ground
from pipeline_cli.modalities.image.suffixes import is_heic

# The stated limit is higher than Pillow's own, and is checked here with a clearer message.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
MASK_IN_COLOR = "the mask is in colour; list each class's colour under `colors`"
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
# Pillow widens grey of 2 and 4 bits to 8 by these factors.
_WIDENING = {"L;2": 85, "L;4": 17}
# The starts of the PNG chunks that may hold an orientation.
_ORIENTING = re.compile(rb"eXIf|(tE|zT|iT)Xt(XML:com.adobe.xmp|Raw profile type exif)")


@dataclass(frozen=True)
class Header:
    """An image's upright size, as the start of its file tells it."""

    height: int
    width: int
    file_bytes: int
    # The EXIF tag's number for how the stored pixels are turned upright.
    orientation: int = 1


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


def _orientation_of(image: ImageFile.ImageFile) -> int:
    """By EXIF or XMP. Pillow decodes a PNG to look for them, so that is asked only of one that has either."""
    if image.format == "PNG" and not (image.fp and _may_be_turned(image.fp)):
        return 1
    return image.getexif().get(ExifTags.Base.Orientation, 1)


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
        turn = _orientation_of(image)
        # A TIFF's size is upright already.
        height, width = image.size if turn in (5, 6, 7, 8) and image.format != "TIFF" else image.size[::-1]
        return Header(height, width, len(content) if isinstance(content, bytes) else size_of(content), turn)


def orientation(content: bytes) -> int:
    with _opened(content) as image:
        return image.getexif().get(ExifTags.Base.Orientation, 1)


def is_lossy(content: bytes) -> bool:
    """Whether the file's compression changes pixels, as far as its header tells."""
    with _opened(content) as image:
        if image.format == "WEBP":
            return _first_webp_frame(content) == b"VP8 "
        return image.format in ("JPEG", "MPO", "AVIF", "HEIF") or "jpeg" in str(image.info.get("compression"))


def _first_webp_frame(content: bytes) -> bytes:
    """The name of the chunk with the pixels, which is `VP8L` if they are lossless."""
    place = 12
    while (name := content[place : place + 4]) and name not in (b"VP8 ", b"VP8L"):
        size = int.from_bytes(content[place + 4 : place + 8], "little")
        place += 8 + size + size % 2
    return name


def transparent_pixels(content: bytes) -> np.ndarray | None:
    """The image as 8-bit RGBA if any pixel is transparent. Many opaque images have an alpha channel."""
    with _opened(content) as opened:
        if not opened.has_transparency_data:
            return None
        if _is_deep(opened) and opened.format == "PNG":
            rgba = (_deep_rgba(opened, content) >> 8).astype(np.uint8)
        else:
            rgba = _rgba(opened)
    return rgba if rgba[..., 3].min() < 255 else None


def decode(
    content: bytes,
    channels: int,
    dtype: str | None,
    *,
    palette_indices: bool = False,
    background: tuple[int, ...] | None = None,
) -> np.ndarray:
    """The upright pixels. Transparent ones lie on `background`; with none, they keep the colour stored for them."""
    with _opened(content) as opened:
        is_deep = _is_deep(opened)
        if is_deep and dtype is None:
            raise ValueError("the image has over 8 bits a channel; give `decode` a dtype (uint8 scales it down)")
        if not opened.has_transparency_data:
            background = None
        if opened.mode.startswith(("I", "F")) and background is None:
            return _from_deep_grey(np.asarray(ImageOps.exif_transpose(opened)), channels, str(dtype))
        if is_deep and opened.format == "PNG" and (dtype != "uint8" or background is not None):
            return _from_deep_png(opened, content, channels, str(dtype), background)
        if is_deep and dtype != "uint8":
            raise ValueError("16-bit colour keeps its depth only in a PNG; give `decode` the dtype uint8")
        if background is None:
            image = ImageOps.exif_transpose(opened)
        else:
            image = Image.fromarray(on_ground(_rgba(opened), background))
        if palette_indices and image.mode == "P":
            image = Image.fromarray(np.asarray(image))
        elif image.mode == "P":
            image = image.convert("RGBA")
        pixels = np.asarray(image.convert(_MODES[channels])).reshape(image.height, image.width, channels)
    return widened(pixels, dtype)


def _stored_mode(opened: ImageFile.ImageFile) -> str:
    """How the file lays out its samples, such as `RGB;16B`. It is known only until the image is loaded."""
    return str(opened.tile[0][3]) if opened.tile else ""


def _is_deep(opened: ImageFile.ImageFile) -> bool:
    """Whether it has over 8 bits a channel. The 16 bits of a BMP are those of a whole pixel."""
    return (opened.mode.startswith(("I", "F")) or ";16" in _stored_mode(opened)) and opened.format != "BMP"


def _rgba(opened: ImageFile.ImageFile) -> np.ndarray:
    """The upright pixels as 8-bit RGBA, whichever way the file marks its transparent ones."""
    factor = _WIDENING.get(_stored_mode(opened), 1)
    image = ImageOps.exif_transpose(opened)
    # Pillow leaves the transparent level of such a file in its own few bits.
    if factor > 1 and image.info.get("transparency", 255) <= 255 // factor:
        image.info["transparency"] *= factor
    return np.asarray(image.convert("RGBA"))


def _deep_rgba(opened: ImageFile.ImageFile, content: bytes) -> np.ndarray:
    """The same for a 16-bit PNG, as uint16."""
    from pipeline_cli.modalities.image.codecs import deep_png

    if not opened.mode.startswith("I"):
        return deep_png.decode(content, opened.getexif().get(ExifTags.Base.Orientation, 1))
    rgba = _from_deep_grey(np.asarray(ImageOps.exif_transpose(opened)), 4, "uint16")
    rgba[rgba[..., 0] == opened.info["transparency"], 3] = 0
    return rgba


def _from_deep_png(
    opened: ImageFile.ImageFile, content: bytes, channels: int, dtype: str, background: tuple[int, ...] | None
) -> np.ndarray:
    from pipeline_cli.modalities.image.codecs import deep_png

    rgba = _deep_rgba(opened, content)
    pixels = deep_png.with_channels(rgba if background is None else on_ground(rgba, background), channels)
    return (pixels >> 8 if dtype == "uint8" else pixels).astype(dtype)


def stored_values(content: bytes) -> np.ndarray:
    """One number for each pixel: a palette's index, or the level of grey. Raises ValueError for colours."""
    with _opened(content) as opened:
        image = ImageOps.exif_transpose(opened)
        pixels = np.asarray(image.convert("RGB") if image.mode in ("CMYK", "YCbCr") else image)
    if pixels.ndim == 3 and pixels.shape[2] > 2 and (pixels[..., 1:3] != pixels[..., :1]).any():
        raise ValueError(MASK_IN_COLOR)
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
