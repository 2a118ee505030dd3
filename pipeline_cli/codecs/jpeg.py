"""JPEG through libjpeg-turbo alone, which gives Pillow's pixels in two thirds of the time."""

from __future__ import annotations

import struct

import numpy as np
import simplejpeg

from pipeline_cli import buffers, limits
from pipeline_cli.codecs import pillow

_METADATA, _SCAN = 0xE1, 0xDA
_EXIF, _BYTE_ORDERS = b"Exif\0\0", {b"II*\0": "<", b"MM\0*": ">"}
_ORIENTATION, _SHORT = 0x0112, 3


def upright_size(content: bytes) -> tuple[int, int] | None:
    """The height and width. None for any file that `decode` leaves to Pillow."""
    if (size := _size(content)) is None:
        return None
    return (size[1], size[0]) if orientation(content) in (5, 6, 7, 8) else size


def decode(content: bytes, channels: int, shrink: int = 1) -> np.ndarray | None:
    """None for another format, CMYK or any flaw, of which Pillow is the judge. `shrink` is 1, 2, 4 or 8."""
    if (size := _size(content)) is None:
        return None
    least = (0, 0) if shrink == 1 else (-(-size[0] // shrink), -(-size[1] // shrink))
    colours = "RGBA" if channels == 4 else "RGB"
    buffer = buffers.empty((*size, len(colours)), np.uint8) if shrink == 1 else None
    try:
        image = simplejpeg.decode_jpeg(content, colours, False, False, *least, buffer=buffer)
    except ValueError:
        return None
    # `validate` reads headers through this module, and must not wait for OpenCV.
    from pipeline_cli.images.geometry import upright
    from pipeline_cli.images.opencv import cv2

    if channels == 1:
        image = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)[..., None]
    return upright(image, orientation(content))


def _size(content: bytes) -> tuple[int, int] | None:
    if not content.startswith(b"\xff\xd8\xff"):
        return None
    try:
        height, width, colours, _ = simplejpeg.decode_jpeg_header(content)
    except (ValueError, KeyError):
        return None
    return (height, width) if height * width <= limits.IMAGE_PIXELS and colours not in ("CMYK", "YCCK") else None


def orientation(content: bytes) -> int:
    """The EXIF tag's number. Pillow is asked only in unusual cases, since it holds the GIL for long to tell this."""
    start, exif, has_xmp = 2, b"", False
    while content[start : start + 1] == b"\xff" and (marker := content[start + 1]) not in (_SCAN, 0xFF):
        end = start + 2 + int.from_bytes(content[start + 2 : start + 4])
        if marker == _METADATA and content.startswith(_EXIF, start + 4):
            exif += content[start + 4 + len(_EXIF) : end]
        elif marker == _METADATA:
            has_xmp |= content.find(b"tiff:Orientation", start, end) >= 0
        start = end
    try:
        tag = _orientation_tag(exif) if exif else None
    except (KeyError, ValueError, struct.error):
        return pillow.orientation(content)
    if content[start : start + 2] != bytes([0xFF, _SCAN]) or (tag is None and has_xmp):
        return pillow.orientation(content)
    return tag or 1


def _orientation_tag(exif: bytes) -> int | None:
    order = _BYTE_ORDERS[exif[:4]]
    [directory] = struct.unpack_from(f"{order}I", exif, 4)
    [count] = struct.unpack_from(f"{order}H", exif, directory)
    for tag, kind, values, value in struct.iter_unpack(f"{order}HHIH2x", exif[directory + 2 :][: 12 * count]):
        if tag == _ORIENTATION:
            if (kind, values) != (_SHORT, 1):
                raise ValueError("the orientation is not one short number")
            return int(value)
    return None
