"""The `decode` step, on one record."""

from __future__ import annotations

import os

import numpy as np
import tensorflow as tf

from pipeline_cli.adapters.tensorflow.forms.randomness import uniform
from pipeline_cli.core.fields import Field
from pipeline_cli.core.frameworks import Tensor
from pipeline_cli.modalities.image.formats.image import ImageFormat
from pipeline_cli.modalities.image.forms import files as image_files
from pipeline_cli.modalities.image.forms import steps as image_steps
from pipeline_cli.steps.base import Node
from pipeline_cli.steps.blocks import KEY, Record
from pipeline_cli.steps.decode import Decode, DecodeRegion

FORMATS = ("image", "npy", "raw", "text")


def apply(step: Decode, node: Node, record: Record, seed: int) -> Record:
    content, field = record[step.field], step.result(node.scope)
    if node.traits.opens:
        is_absolute = tf.strings.regex_full_match(content, r"(/|[A-Za-z]:)\C*")
        content = tf.io.read_file(
            tf.where(is_absolute, content, os.fsencode(os.path.join(step.root or "", "")) + content)
        )
    if isinstance(step, DecodeRegion):
        value = _window(step, content, uniform(record[KEY], seed, step.window_id, step.window.draws))
    elif step.format == "image":
        value = image_files.decode(content, step.channels, step.dtype, ImageFormat(step).ground)[0]
    elif step.format == "npy":
        value = _array(content, node.scope.learned["dtype"], field)
    elif step.format == "raw":
        value = tf.reshape(tf.io.decode_raw(content, field.dtype), [size or -1 for size in field.shape or ()])
    else:
        text = tf.strings.unicode_transcode(content, "UTF-8", "UTF-8", errors="strict")
        value = tf.strings.regex_replace(text, "^\ufeff", "")
    return {step.output: value}


def _window(step: DecodeRegion, content: Tensor, draws: list[Tensor]) -> Tensor:
    def window(height: Tensor, width: Tensor) -> tuple[Tensor, Tensor]:
        box = image_steps.window(step.window, height, width, draws)
        return box, tf.reduce_min(box[2:] // step.window.size)

    image, box = image_files.decode(content, step.channels, step.dtype, ImageFormat(step).ground, window)
    return image_steps.finished(step.window, image_steps.cut(image[None], box), is_mask=False)[0]


def _array(content: Tensor, stored: str, field: Field) -> Tensor:
    """Fails unless the array is of the `stored` type, little-endian and in row order."""
    start = tf.cast(tf.io.decode_raw(tf.strings.substr(content, 8, 2), tf.uint16)[0], tf.int32) + 10
    header = tf.strings.substr(content, 10, start - 10)
    layout = rf"(?s)\{{'descr': '\{np.dtype(stored).str}', 'fortran_order': False, 'shape': \(([\d, ]*)\).*"
    # Where the header is not as expected it stays whole, and then is no list of numbers.
    sizes = tf.strings.split(tf.strings.regex_replace(tf.strings.regex_replace(header, layout, r"\1"), ",", " "))
    values = tf.io.decode_raw(tf.strings.substr(content, start, 2**31 - 1), stored)
    return tf.ensure_shape(tf.cast(tf.reshape(values, tf.strings.to_number(sizes, tf.int32)), field.dtype), field.shape)
