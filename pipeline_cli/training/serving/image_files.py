"""Decodes common JPEGs and PNGs with TensorFlow's ops, to the same pixels as Pillow. Anything else fails."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from pipeline_cli import limits

# Given an upright height and width, returns top, left, height and width, and how far that part may be shrunk.
Window = Callable[[Any, Any], tuple[Any, Any]]

_ORIENTATION_TAG = 0x0112
_LONGEST_EXIF = 2**16
_XMP_ORIENTATION = b"tiff:Orientation"
# A PNG's EXIF data as text, and its XMP when compressed.
_PACKED_METADATA = r"\C*(XtRaw profile type exif\x00|zTXtXML:com.adobe.xmp|iTXtXML:com.adobe.xmp\x00\x01)\C*"
# For each EXIF orientation from 1 to 8: whether to swap the axes, and then whether to flip rows and columns.
_TURNS = np.array([[0, 0, 0], [0, 0, 1], [0, 1, 1], [0, 1, 0], [1, 0, 0], [1, 0, 1], [1, 1, 1], [1, 1, 0]], np.int32)


def decode(content: Any, channels: int, dtype: str | None, window: Window | None = None) -> tuple[Any, Any]:
    """The upright image, which is shrunk if it is a JPEG and the window allows, and the window's box in it."""
    is_jpeg = _is_jpeg(content)
    turn = _turn(content, is_jpeg)

    def jpeg() -> tuple[Any, Any]:
        shape = tf.io.extract_jpeg_shape(content, tf.int64)
        checked = _checked(content, (shape[0] * shape[1] <= limits.IMAGE_PIXELS) & (shape[2] < 4))
        box, spare = placed(tf.cast(shape, tf.int32))
        halvings = tf.reduce_sum(tf.cast(spare >= [2, 4, 8], tf.int32)) if window else None
        return _jpeg(checked, channels, dtype, halvings), box if halvings is None else box // 2**halvings

    def png() -> tuple[Any, Any]:
        image = _png(content, channels, dtype)
        return image, placed(tf.shape(image))[0]

    def placed(shape: Any) -> tuple[Any, Any]:
        return window(shape[turn[0]], shape[1 - turn[0]]) if window else (shape, None)

    image, box = tf.cond(is_jpeg, jpeg, png)
    image = tf.transpose(image, tf.gather([[0, 1, 2], [1, 0, 2]], turn[0]))
    flips = tf.reshape(tf.raw_ops.Where(condition=turn[1:]), [-1])
    image = tf.cond(tf.size(flips) > 0, lambda: tf.reverse(image, flips), lambda: image)
    return _to_grey(image) if channels == 1 else image, box


def _is_jpeg(content: Any) -> Any:
    return tf.raw_ops.Substr(input=content, pos=0, len=3) == b"\xff\xd8\xff"


def _around_exif(content: Any, is_jpeg: Any) -> Any:
    """What comes before the EXIF data and, if there is any, what starts with it."""
    return _around(content, is_jpeg, tf.where(is_jpeg, b"Exif\0\0", b"eXIf"))


def _xmp_orientation(content: Any, is_jpeg: Any) -> Any:
    """0 if there is none."""
    after = tf.strings.substr(tf.strings.reduce_join(_around(content, is_jpeg, _XMP_ORIENTATION)[1:]), 0, 3)
    values = np.arange(1, 9, dtype=np.int32)
    spellings = [[f'="{value}' for value in values], [f">{value}<" for value in values]]
    return tf.reduce_sum(tf.cast(after == spellings, tf.int32) * values)


def _has_packed_metadata(content: Any, is_jpeg: Any) -> Any:
    return tf.strings.regex_full_match(tf.where(is_jpeg, b"", content), _PACKED_METADATA)


def _around(content: Any, is_jpeg: Any, marker: Any) -> Any:
    searched = tf.raw_ops.Substr(input=content, pos=0, len=tf.where(is_jpeg, 2 * _LONGEST_EXIF, 2**31 - 1))
    return tf.raw_ops.StringSplitV2(input=tf.reshape(searched, [1]), sep=marker, maxsplit=1).values


def _checked(content: Any, condition: Any) -> Any:
    with tf.control_dependencies(
        [tf.raw_ops.Assert(condition=condition, data=["an exported model reads only common JPEGs and PNGs"])]
    ):
        return tf.identity(content)


def _jpeg(content: Any, channels: int, dtype: str | None, halvings: Any) -> Any:
    # Only the accurate transform gives Pillow's pixels, and it is no slower.
    decoders = [
        functools.partial(tf.io.decode_jpeg, content, 3, ratio, dct_method="INTEGER_ACCURATE") for ratio in (1, 2, 4, 8)
    ]
    image = decoders[0]() if halvings is None else tf.switch_case(halvings, decoders)
    if channels == 4:
        image = tf.concat([image, tf.ones_like(image[..., :1]) * 255], -1)
    return tf.cast(tf.cast(image, tf.int32) * 257, dtype) if dtype == "uint16" else tf.cast(image, dtype or "uint8")


def _png_header(content: Any) -> tuple[Any, Any]:
    """Whether this is a PNG within the limit, and its bits per sample."""
    head = tf.io.decode_raw(content, tf.int32, little_endian=False, fixed_length=28)
    magic, _, _, _, width, height, format_bytes = tf.unstack(tf.cast(head, tf.int64), 7)
    is_png = magic == int.from_bytes(b"\x89PNG", signed=True)
    return is_png & (width * height <= limits.IMAGE_PIXELS), format_bytes // 2**24


def _png(content: Any, channels: int, dtype: str | None) -> Any:
    is_png, bits = _png_header(content)
    is_deep = bits > 8
    content = _checked(content, ~_has_packed_metadata(content, False))
    # With under 8 bits a sample, TensorFlow adds an alpha that is nearly transparent.
    content = _checked(content, is_png & (bits >= (8 if channels == 4 else 1)) & (bits <= (16 if dtype else 8)))
    depth = tf.uint8 if dtype in (None, "uint8") else tf.uint16
    image = tf.io.decode_png(content, max(channels, 3), depth)
    return tf.cast(image, dtype) / tf.where(is_deep, 1.0, 257.0) if dtype == "float32" else image


def _turn(content: Any, is_jpeg: Any) -> Any:
    """The row of `_TURNS` for the image's orientation in EXIF, or else in XMP."""
    pieces, from_xmp = _around_exif(content, is_jpeg), _xmp_orientation(content, is_jpeg)

    def from_exif() -> Any:
        exif = tf.io.decode_raw(pieces[1], tf.uint8, fixed_length=_LONGEST_EXIF)
        weights = tf.where(exif[0] == ord("I"), [1, 256], [256, 1])

        def short(offsets: Any) -> Any:
            at = tf.minimum(tf.expand_dims(offsets, -1) + np.array([0, 1], np.int32), _LONGEST_EXIF - 1)
            return tf.reduce_sum(tf.cast(tf.gather(exif, at), tf.int32) * weights, -1)

        # A TIFF header: the byte order, 42, and the directory's offset, of which one half is zero.
        magic, *offset = tf.unstack(short(np.array([2, 4, 6], np.int32)))
        directory = tf.add(*offset)
        entries = directory + 2 + 12 * tf.range(short(directory))
        found = tf.cast((short(entries) == _ORIENTATION_TAG) & (magic == 42), tf.int32)
        return tf.where(tf.reduce_any(found > 0), tf.reduce_sum(short(entries + 8) * found), from_xmp)

    value = tf.cond(tf.size(pieces) > 1, from_exif, lambda: from_xmp)
    return tf.gather(_TURNS, tf.where((value >= 1) & (value <= 8), value - 1, 0))


def _to_grey(image: Any) -> Any:
    """Pillow's integer formula."""
    weighted = tf.reduce_sum(tf.cast(image, tf.int64) * [19595, 38470, 7471], -1, keepdims=True)
    return tf.cast((weighted + 0x8000) // 0x10000, image.dtype)
