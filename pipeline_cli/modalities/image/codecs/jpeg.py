"""Decodes JPEG with libjpeg-turbo alone, which gives Pillow's pixels in two thirds of the time."""

from __future__ import annotations

import struct
from typing import NamedTuple

import numpy as np
import simplejpeg

from pipeline_cli.core import buffers, limits
from pipeline_cli.modalities.image.codecs import pillow

# The markers of segments. The metadata is EXIF or XMP, and the scan holds the pixels.
_BASELINE_FRAME = 0xC0
_METADATA = 0xE1
_SCAN = 0xDA
_EXIF = b"Exif\0\0"
_BYTE_ORDERS = {b"II*\0": "<", b"MM\0*": ">"}
# EXIF's numbers for the orientation's tag, and for its type.
_ORIENTATION = 0x0112
_SHORT = 3
_ROWS_BLENDED = 4  # below a row, whose colour may be blended into it where colour is stored at half the height
_MOST_SHARE_CUT = 0.95  # of the rows; nearer the end, stopping saves less than it costs
_END = b"\xff\xd9"
# From libjpeg's warning when it has all its rows, and the file has more. An error would replace the warning.
_ROWS_LEFT_OVER = "extraneous bytes before marker"


class Header(NamedTuple):
    """What the segments before a JPEG's pixels say."""

    # As stored, before any turning.
    height: int
    width: int
    # The EXIF tag's number.
    orientation: int
    # Where the height is written in the file. None unless the rows are stored one after another.
    height_at: int | None

    @property
    def upright_size(self) -> tuple[int, int]:
        return (self.width, self.height) if self.orientation in (5, 6, 7, 8) else (self.height, self.width)


def read_header(content: bytes) -> Header | None:
    """None for any file that is left to Pillow."""
    if not content.startswith(b"\xff\xd8\xff"):
        return None
    try:
        height, width, colours, _ = simplejpeg.decode_jpeg_header(content)
    except (ValueError, KeyError):
        return None
    if height * width > limits.IMAGE_PIXELS or colours in ("CMYK", "YCCK"):
        return None
    return Header(height, width, *_read_segments(content))


def decode(content: bytes, channels: int, shrink: int = 1) -> np.ndarray | None:
    """None for another format, CMYK or any flaw, of which Pillow is the judge. `shrink` is 1, 2, 4 or 8."""
    if (header := read_header(content)) is None:
        return None
    size = header.height, header.width
    least = (0, 0) if shrink == 1 else (-(-size[0] // shrink), -(-size[1] // shrink))
    colours = "RGBA" if channels == 4 else "RGB"
    buffer = buffers.empty((*size, len(colours)), np.uint8) if shrink == 1 else None
    try:
        image = simplejpeg.decode_jpeg(content, colours, False, False, *least, buffer=buffer)
    except ValueError:
        return None
    # `validate` reads headers through this module, and must not wait for OpenCV.
    from pipeline_cli.core.opencv import cv2
    from pipeline_cli.modalities.image.pixels.geometry import upright

    if channels == 1:
        image = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)[..., None]
    return upright(image, header.orientation)


def decode_top(content: bytes, header: Header, rows: int, out: np.ndarray) -> bool:
    """Writes at least the first `rows` stored rows into `out`, as RGB. False for any flaw, as in `decode`.

    simplejpeg cannot be told where to stop, so it is given a header that says that the image ends there. It then only
    searches the rest for markers, which finds the same flaws that Pillow refuses a file for.
    """
    rows += _ROWS_BLENDED
    given: bytes | bytearray = content
    # That search would not tell of a file that lacks its end.
    if header.height_at and rows < _MOST_SHARE_CUT * header.height and content.endswith(_END):
        given = bytearray(content)
        struct.pack_into(">H", given, header.height_at, rows)
    try:
        simplejpeg.decode_jpeg(given, "RGB", False, False, buffer=out)
    except ValueError as error:
        return given is not content and _ROWS_LEFT_OVER in str(error)
    return True


def _read_segments(content: bytes) -> tuple[int, int | None]:
    """A header's `orientation` and `height_at`. Pillow is asked only in unusual cases, since it holds the GIL."""
    start, exif, has_xmp, height_at = 2, b"", False, None
    while content[start : start + 1] == b"\xff" and (marker := content[start + 1]) not in (_SCAN, 0xFF):
        end = start + 2 + int.from_bytes(content[start + 2 : start + 4])
        if marker == _BASELINE_FRAME:
            height_at = start + 5
        elif marker == _METADATA and content.startswith(_EXIF, start + 4):
            exif += content[start + 4 + len(_EXIF) : end]
        elif marker == _METADATA:
            has_xmp |= content.find(b"tiff:Orientation", start, end) >= 0
        start = end
    if not content.startswith(b"\xff\xda", start):
        return pillow.orientation(content), None
    try:
        tag = _orientation_tag(exif) if exif else None
    except (KeyError, ValueError, struct.error):
        return pillow.orientation(content), height_at
    return pillow.orientation(content) if tag is None and has_xmp else tag or 1, height_at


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
