"""Resizes one image in TensorFlow's ops, to the same pixels as `pixels/resampling.py`.

`tf.image.resize` has the same filters, but OpenCV and Pillow work on 8-bit pixels in fixed point. Rounding otherwise
moves many pixels by one level, which can move a network's probabilities by a few hundredths.
"""

from __future__ import annotations

import math
from typing import Any

import tensorflow as tf

from pipeline_cli.core.frameworks import Tensor

# The bits after the point in each library's weights.
_OPENCV_BITS = 11
_PILLOW_BITS = 22
_OPENCV_TYPES = (tf.uint8, tf.uint16, tf.int16, tf.float32, tf.float64)
# How far each filter reaches, in pixels.
_RADII = {"bilinear": 1, "bicubic": 2, "lanczos3": 3}


def in_type(values: Tensor, dtype: Any) -> Tensor:
    """Floats back in an image's own type, rounded if that is an integer."""
    return tf.saturate_cast(tf.math.rint(values), dtype) if dtype.is_integer else tf.cast(values, dtype)


def resized(image: Tensor, size: Tensor, method: str, antialias: bool) -> Tensor:
    """The image is [height, width, channels], and keeps its type."""
    if method == "nearest":
        carried = tf.cast(image, tf.uint8) if image.dtype == tf.bool else image
        return tf.cast(tf.image.resize(carried, size, "nearest"), image.dtype)
    size, channels = tf.convert_to_tensor(size), tf.shape(image)[2]
    is_native = (channels <= 4) & (image.dtype in _OPENCV_TYPES)

    def in_floats() -> Tensor:
        return _in_floats(image, size, method, antialias)

    if method == "area" and image.dtype.is_integer:
        is_halved = is_native & (channels != 2) & tf.reduce_all(tf.shape(image)[:2] == 2 * size)
        return tf.cond(is_halved, lambda: _halved(image), in_floats)
    if image.dtype == tf.uint8 and method == "bilinear" and not antialias:
        return tf.cond(is_native, lambda: _as_opencv(image, size), in_floats)
    if image.dtype == tf.uint8 and antialias:
        is_in_pillow = tf.reduce_all(tf.shape(image)[:2] >= size) & ((channels == 1) | (channels == 3))
        return tf.cond(is_in_pillow, lambda: _as_pillow(image, size, method), in_floats)
    return in_floats()


def _in_floats(image: Tensor, size: Tensor, method: str, antialias: bool) -> Tensor:
    values = image
    for axis in (0, 1):
        lines, weights = _taps(tf.shape(image)[axis], size[axis], method, antialias)
        values = _turned(_filtered(values, lines, tf.cast(weights, tf.float32)))
    return in_type(values, image.dtype)


def _as_pillow(image: Tensor, size: Tensor, method: str) -> Tensor:
    """Along the width and then the height, rounded to 8 bits after each."""
    for axis in (1, 0):
        image = _turned(image)
        lines, weights = _taps(tf.shape(image)[0], size[axis], method, antialias=True)
        fixed = tf.cast(weights * 2**_PILLOW_BITS + 0.5 * tf.sign(weights), tf.int32)
        total = _filtered(image, lines, fixed) + 2 ** (_PILLOW_BITS - 1)
        image = tf.saturate_cast(tf.bitwise.right_shift(total, _PILLOW_BITS), tf.uint8)
    return image


def _as_opencv(image: Tensor, size: Tensor) -> Tensor:
    """Its bilinear filter, which drops low bits along the way so as to stay within 16."""
    height, width = tf.shape(image)[0], tf.shape(image)[1]
    columns = _turned(_filtered(_turned(image), *_opencv_taps(width, size[1])))
    lines, weights = _opencv_taps(height, size[0])
    products = tf.gather(tf.bitwise.right_shift(columns, 4), lines) * weights[..., None, None]
    total = tf.reduce_sum(tf.bitwise.right_shift(products, 16), 0)
    return tf.cast(tf.bitwise.right_shift(total + 2, 2), tf.uint8)


def _opencv_taps(old: Tensor, new: Tensor) -> tuple[Tensor, Tensor]:
    """The two lines that each new one lies between, and their weights in fixed point."""
    scale = 1 / (tf.cast(new, tf.float64) / tf.cast(old, tf.float64))
    centres = tf.cast((tf.cast(tf.range(new), tf.float64) + 0.5) * scale - 0.5, tf.float32)
    first = tf.floor(centres)
    weights = tf.math.rint(tf.stack([1 - (centres - first), centres - first]) * 2**_OPENCV_BITS)
    lines = tf.cast(tf.stack([first, first + 1]), tf.int32)
    return tf.clip_by_value(lines, 0, old - 1), tf.cast(weights, tf.int32)


def _halved(image: Tensor) -> Tensor:
    """The mean of each four pixels. Here alone, OpenCV rounds halves up."""
    values = tf.cast(image, tf.int32)
    rows = values[::2] + values[1::2]
    return tf.cast((rows[:, ::2] + rows[:, 1::2] + 2) // 4, image.dtype)


def _taps(old: Tensor, new: Tensor, method: str, antialias: bool) -> tuple[Tensor, Tensor]:
    """For each tap, the line that each new line takes from it, and with what weight."""
    scale, one = tf.cast(old, tf.float64) / tf.cast(new, tf.float64), tf.constant(1, tf.float64)
    centres, stretch = (tf.cast(tf.range(new), tf.float64) + 0.5) * scale, tf.maximum(scale, one) if antialias else one
    reach = (scale + 1) / 2 if method == "area" else _RADII[method] * stretch
    steps = tf.range(tf.cast(2 * reach, tf.int32) + 1)
    lines = tf.cast(tf.math.ceil(centres - reach - 0.5), tf.int32) + steps[:, None]
    distances = tf.abs(tf.cast(lines, tf.float64) + 0.5 - centres)
    if method == "area":
        weights = tf.minimum(reach - distances, tf.minimum(scale, one))
    else:
        weights = _weight_at(distances / stretch, method)
    weights *= tf.cast((distances < reach) & (lines >= 0) & (lines < old), tf.float64)
    return tf.clip_by_value(lines, 0, old - 1), weights / tf.reduce_sum(weights, 0)


def _weight_at(x: Tensor, method: str) -> Tensor:
    if method == "bilinear":
        return 1 - x
    if method == "bicubic":
        return tf.where(x < 1, (1.5 * x - 2.5) * x * x + 1, ((-0.5 * x + 2.5) * x - 4) * x + 2)
    angle = x * tf.constant(math.pi, tf.float64)
    return tf.where(x > 0, 3 * tf.sin(angle) * tf.sin(angle / 3) / angle**2, tf.ones_like(x))


def _filtered(image: Tensor, lines: Tensor, weights: Tensor) -> Tensor:
    """Along the first axis, in the type of the weights. One tap is held at a time, since a photo has dozens."""

    def part(tap: Tensor) -> Tensor:
        return tf.cast(tf.gather(image, lines[tap]), weights.dtype) * weights[tap][:, None, None]

    return tf.while_loop(
        lambda tap, _: tap < tf.shape(lines)[0],
        lambda tap, total: (tap + 1, total + part(tap)),
        (1, part(0)),
        shape_invariants=(tf.TensorShape([]), tf.TensorShape([None, None, image.shape[2]])),
        parallel_iterations=1,
    )[1]


def _turned(image: Tensor) -> Tensor:
    return tf.transpose(image, [1, 0, 2])
