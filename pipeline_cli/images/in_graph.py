"""Decodes common JPEGs and PNGs with TensorFlow's ops, to the same pixels as Pillow. Anything else fails."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from pipeline_cli import limits

# Given an upright height and width, returns top, left, height and width, and how far that part may be shrunk.
Window = Callable[[Any, Any], tuple[Any, Any]]

_ORIENTATION_TAG = 0x0112
_LONGEST_EXIF = 2**16
# For each EXIF orientation from 1 to 8: whether to swap the axes, and then whether to flip rows and columns.
_TURNS = np.array([[0, 0, 0], [0, 0, 1], [0, 1, 1], [0, 1, 0], [1, 0, 0], [1, 0, 1], [1, 1, 1], [1, 1, 0]], np.int32)


def decode(content: Any, channels: int, dtype: str | None, window: Window | None = None) -> tuple[Any, Any]:
    """The upright image, and whether it has been cut to the window, as a JPEG is."""
    import tensorflow as tf

    is_jpeg = tf.raw_ops.Substr(input=content, pos=0, len=3) == b"\xff\xd8\xff"
    turn = _turn(content, is_jpeg)
    image = tf.cond(
        is_jpeg, lambda: _jpeg(content, channels, dtype, window, turn), lambda: _png(content, channels, dtype)
    )
    image = tf.transpose(image, tf.gather([[0, 1, 2], [1, 0, 2]], turn[0]))
    flips = tf.reshape(tf.raw_ops.Where(condition=turn[1:]), [-1])
    image = tf.cond(tf.size(flips) > 0, lambda: tf.reverse(image, flips), lambda: image)
    return _to_grey(image) if channels == 1 else image, is_jpeg


def _checked(content: Any, condition: Any) -> Any:
    import tensorflow as tf

    with tf.control_dependencies([tf.raw_ops.Assert(condition=condition, data=["an image that only Pillow reads"])]):
        return tf.identity(content)


def _jpeg(content: Any, channels: int, dtype: str | None, window: Window | None, turn: Any) -> Any:
    import tensorflow as tf

    height, width, planes = tf.unstack(tf.io.extract_jpeg_shape(content, tf.int64))
    content = _checked(content, (height * width <= limits.IMAGE_PIXELS) & (planes < 4))
    # Only the accurate transform gives Pillow's pixels, and it is no slower.
    options = {"channels": 3, "dct_method": "INTEGER_ACCURATE"}
    if window is None:
        image = tf.io.decode_jpeg(content, **options)
    else:
        swap = tf.gather([[0, 1, 2, 3], [1, 0, 3, 2]], turn[0])
        box, shrink = window(*tf.unstack(tf.gather(tf.cast([height, width], tf.int32), swap[:2])))
        box = tf.gather(box, swap)
        decoders = [
            lambda ratio=ratio: tf.io.decode_and_crop_jpeg(content, box // ratio, ratio=ratio, **options)
            for ratio in (1, 2, 4, 8)
        ]
        image = tf.switch_case(tf.reduce_sum(tf.cast(shrink >= [2, 4, 8], tf.int32)), decoders)
    if channels == 4:
        image = tf.concat([image, tf.ones_like(image[..., :1]) * 255], -1)
    return tf.cast(tf.cast(image, tf.int32) * 257, dtype) if dtype == "uint16" else tf.cast(image, dtype or "uint8")


def _png(content: Any, channels: int, dtype: str | None) -> Any:
    import tensorflow as tf

    head = tf.io.decode_raw(content, tf.int32, little_endian=False, fixed_length=28)
    magic, _, _, _, width, height, format_bytes = tf.unstack(tf.cast(head, tf.int64), 7)
    is_deep = format_bytes >= 16 * 2**24
    is_common = (magic == int.from_bytes(b"\x89PNG", signed=True)) & (width * height <= limits.IMAGE_PIXELS)
    content = _checked(content, is_common & ~is_deep if dtype is None else is_common)
    depth = tf.uint8 if dtype in (None, "uint8") else tf.uint16
    image = tf.io.decode_png(content, max(channels, 3), depth)
    return tf.cast(image, dtype) / tf.where(is_deep, 1.0, 257.0) if dtype == "float32" else image


def _turn(content: Any, is_jpeg: Any) -> Any:
    """The row of `_TURNS` for the image's EXIF orientation."""
    import tensorflow as tf

    searched = tf.raw_ops.Substr(input=content, pos=0, len=tf.where(is_jpeg, 2 * _LONGEST_EXIF, 2**31 - 1))
    marker = tf.where(is_jpeg, b"Exif\0\0", b"eXIf")
    pieces = tf.raw_ops.StringSplitV2(input=tf.reshape(searched, [1]), sep=marker, maxsplit=1).values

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
        value = tf.reduce_sum(short(entries + 8) * found)
        return tf.gather(_TURNS, tf.where((value >= 1) & (value <= 8), value - 1, 0))

    return tf.cond(tf.size(pieces) > 1, from_exif, lambda: tf.constant(_TURNS[0]))


def _to_grey(image: Any) -> Any:
    """Pillow's integer formula."""
    import tensorflow as tf

    weighted = tf.reduce_sum(tf.cast(image, tf.int64) * [19595, 38470, 7471], -1, keepdims=True)
    return tf.cast((weighted + 0x8000) // 0x10000, image.dtype)
