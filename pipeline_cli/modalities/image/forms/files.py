"""Decodes common JPEGs and PNGs with TensorFlow's ops, to the same pixels as `decode`. Anything else fails."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from pipeline_cli.core import limits

# Given an upright height and width, returns top, left, height and width, and how far that part may be shrunk.
Window = Callable[[Any, Any], tuple[Any, Any]]

_ORIENTATION_TAG = 0x0112
_LONGEST_EXIF = 2**16
_XMP_ORIENTATION = b"tiff:Orientation"
# A PNG's EXIF data as text, and its XMP when compressed.
_PACKED_METADATA = r"\C*(XtRaw profile type exif\x00|zTXtXML:com.adobe.xmp|iTXtXML:com.adobe.xmp\x00\x01)\C*"
# For each EXIF orientation from 1 to 8: whether to swap the axes, and then whether to flip rows and columns.
_TURNS = np.array([[0, 0, 0], [0, 0, 1], [0, 1, 1], [0, 1, 0], [1, 0, 0], [1, 0, 1], [1, 1, 1], [1, 1, 0]], np.int32)
# The weights of red, green and blue in grey, out of 2**16. OpenCV makes grey of JPEGs and of 16-bit PNGs.
_PILLOW_GREY = (19595, 38470, 7471)
_OPENCV_GREY = (19596, 38470, 7470)
# The bit of a PNG's colour type that says that it has an alpha channel.
_ALPHA_BIT = 4


def decode(
    content: Any, channels: int, dtype: str | None, ground: tuple[int, ...] | None, window: Window | None = None
) -> tuple[Any, Any]:
    """The upright image, which is shrunk if it is a JPEG and the window allows, and the window's box in it.

    Transparent pixels lie on the colour `ground`, if there is one.
    """
    is_jpeg = _is_jpeg(content)
    turn = _turn(content, is_jpeg)

    def jpeg() -> tuple[Any, Any]:
        shape = tf.io.extract_jpeg_shape(content, tf.int64)
        checked = _checked(content, (shape[0] * shape[1] <= limits.IMAGE_PIXELS) & (shape[2] < 4))
        box, spare = placed(tf.cast(shape, tf.int32))
        halvings = tf.reduce_sum(tf.cast(spare >= [2, 4, 8], tf.int32)) if window else None
        return _jpeg(checked, channels, dtype, halvings), box if halvings is None else box // 2**halvings

    def png() -> tuple[Any, Any]:
        image = _png(content, channels, dtype, ground)
        return image, placed(tf.shape(image))[0]

    def placed(shape: Any) -> tuple[Any, Any]:
        return window(shape[turn[0]], shape[1 - turn[0]]) if window else (shape, None)

    image, box = tf.cond(is_jpeg, jpeg, png)
    image = tf.transpose(image, tf.gather([[0, 1, 2], [1, 0, 2]], turn[0]))
    flips = tf.reshape(tf.raw_ops.Where(condition=turn[1:]), [-1])
    image = tf.cond(tf.size(flips) > 0, lambda: tf.reverse(image, flips), lambda: image)
    return image, box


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
    return _widened(_with_channels(image, channels, _OPENCV_GREY), dtype)


def _png_header(content: Any) -> tuple[Any, Any, Any]:
    """Whether this is a PNG within the limit, its bits per sample, and its colour type."""
    head = tf.io.decode_raw(content, tf.int32, little_endian=False, fixed_length=28)
    magic, _, _, _, width, height, format_bytes = tf.unstack(tf.cast(head, tf.int64), 7)
    is_png = magic == int.from_bytes(b"\x89PNG", signed=True)
    return is_png & (width * height <= limits.IMAGE_PIXELS), format_bytes // 2**24, format_bytes // 2**16 % 2**8


def _png(content: Any, channels: int, dtype: str | None, ground: tuple[int, ...] | None) -> Any:
    is_png, bits, colour_type = _png_header(content)
    content = _checked(content, ~_has_packed_metadata(content, False))
    content = _checked(content, is_png & (bits <= (16 if dtype else 8)))
    # A tRNS chunk, before the pixels, marks colours as transparent.
    has_marks = tf.size(_around(_around(content, False, b"IDAT")[0], False, b"tRNS")) > 1
    has_alpha = has_marks | (tf.bitwise.bitwise_and(colour_type, _ALPHA_BIT) > 0)

    def pixels(depth: Any, grey: tuple[int, ...]) -> Any:
        # The alpha that TensorFlow adds to an image with under 8 bits a sample is nearly transparent.
        def opaque() -> Any:
            return _with_channels(tf.io.decode_png(content, 3, depth), channels, grey)

        def transparent() -> Any:
            rgba = tf.io.decode_png(content, 4, depth)
            return rgba if ground is None else _with_channels(_on_ground(rgba, ground), channels, grey)

        return opaque() if ground is None and channels < 4 else tf.cond(has_alpha, transparent, opaque)

    def shallow() -> Any:
        return _widened(pixels(tf.uint8, _PILLOW_GREY), dtype)

    def deep() -> Any:
        image = tf.cast(pixels(tf.uint16, _OPENCV_GREY), tf.int32)
        return tf.cast(image // 256 if dtype == "uint8" else image, dtype)

    if dtype is None:
        return shallow()
    # Where 8 bits are wanted, 16 are kept only until the image is blended.
    return tf.cond((bits > 8) & ((has_alpha & (ground is not None)) | (dtype != "uint8")), deep, shallow)


def _on_ground(rgba: Any, ground: tuple[int, ...]) -> Any:
    """RGB, blended with an 8-bit colour to the nearest level."""
    top, values = rgba.dtype.max, tf.cast(rgba, tf.int64)
    alpha, under = values[..., 3:], np.array(ground, np.int64) * (top // 255)
    return tf.cast((values[..., :3] * alpha + (top - alpha) * under + top // 2) // top, rgba.dtype)


def _with_channels(rgb: Any, channels: int, grey: tuple[int, ...]) -> Any:
    """As grey by these weights, as it is, or with an opaque alpha."""
    if channels == 1:
        weighted = tf.reduce_sum(tf.cast(rgb, tf.int64) * grey, -1, keepdims=True)
        return tf.cast((weighted + 2**15) // 2**16, rgb.dtype)
    if channels == 4:
        return tf.concat([rgb, tf.fill(tf.shape(rgb[..., :1]), tf.constant(rgb.dtype.max, rgb.dtype))], -1)
    return rgb


def _widened(image: Any, dtype: str | None) -> Any:
    """8-bit pixels in the type that was asked for."""
    return tf.cast(tf.cast(image, tf.int32) * 257, dtype) if dtype == "uint16" else tf.cast(image, dtype or "uint8")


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
