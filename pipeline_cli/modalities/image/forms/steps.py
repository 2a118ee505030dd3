"""The image steps in TensorFlow's ops. Each works on a batch of one, as [1, height, width, channels]."""

from __future__ import annotations

import math

import numpy as np
import tensorflow as tf

from pipeline_cli.adapters.tensorflow.forms.randomness import uniform
from pipeline_cli.core.fields import Field
from pipeline_cli.core.frameworks import Tensor
from pipeline_cli.modalities.image.forms.resampling import in_type, resized
from pipeline_cli.modalities.image.pixels.recoloring import LUMA
from pipeline_cli.modalities.image.steps.augment import RandomColor, RandomFlip, RandomRotate
from pipeline_cli.modalities.image.steps.base import ImageStep
from pipeline_cli.modalities.image.steps.crops import RandomResizedCrop, RegionStep, Resampling, Resize
from pipeline_cli.steps.base import Node
from pipeline_cli.steps.blocks import KEY, Record


def apply(step: ImageStep, node: Node, record: Record, seed: int) -> Record:
    draws, results = uniform(record[KEY], seed, node.id, step.draws), {}
    for name in step.fields + step.masks:
        field, is_mask = node.before.schema.fields[name], name in step.masks
        is_flat = field.shape is not None and len(field.shape) == 2
        images = tf.ensure_shape(record[name][None, ..., None] if is_flat else record[name][None], [None] * 4)
        if isinstance(step, RegionStep):
            box = window(step, tf.shape(images)[1], tf.shape(images)[2], draws)
            blank = step.padding(field) if isinstance(step, Resize) else 0
            images = finished(step, cut(images, box), is_mask=is_mask, blank=blank)
        elif isinstance(step, RandomFlip):
            images = _flipped(step, images, draws)
        elif isinstance(step, RandomRotate):
            images = _rotated(step, images, draws, is_mask=is_mask)
        elif isinstance(step, RandomColor) and not is_mask:
            images = _recolored(step, images, field, draws)
        results[name] = images[0, ..., 0] if is_flat else images[0]
    return results


def window(step: RegionStep, height: Tensor, width: Tensor, draws: list[Tensor]) -> Tensor:
    """The part of the image that the step keeps: top, left, height and width."""
    sides, inner = tf.stack([height, width]), step.size
    exact = tf.cast(sides, tf.float64)
    if isinstance(step, Resize):
        aspect = step.size[1] / step.size[0]
        inner = _whole([exact[1] / aspect, exact[0] * aspect], sides) if step.fit == "crop" else sides
    elif isinstance(step, RandomResizedCrop):
        (least, most), (low, high) = step.scale, np.log(step.ratio)
        area, ratio = (least + draws[2] * (most - least)) * (exact[0] * exact[1]), tf.exp(low + draws[3] * (high - low))
        inner = _whole(tf.sqrt([area / ratio, area * ratio]), sides)
    message = f"the image is smaller than the crop {step.size}; resize it first"
    with tf.control_dependencies([tf.raw_ops.Assert(condition=tf.reduce_all(sides >= inner), data=[message])]):
        spare = sides - inner
    corner = tf.cast(tf.stack(draws[:2]) * tf.cast(spare + 1, tf.float64), tf.int32) if draws else spare // 2
    return tf.concat([corner, inner], 0)


def _whole(values: Tensor, most: Tensor) -> Tensor:
    return tf.clip_by_value(tf.cast(tf.math.rint(values), tf.int32), [1, 1], most)


def cut(images: Tensor, box: Tensor) -> Tensor:
    return images[:, box[0] : box[0] + box[2], box[1] : box[1] + box[3]]


def finished(step: RegionStep, images: Tensor, *, is_mask: bool, blank: float = 0) -> Tensor:
    """Resized as the step says. `blank` is what pads it."""
    if not isinstance(step, Resampling):
        return images
    if not (isinstance(step, Resize) and step.fit == "pad"):
        return _resampled(step, images, step.size, is_mask)
    sides = tf.cast(tf.shape(images)[1:3], tf.float64)
    inner = _whole(sides * tf.reduce_min(np.array(step.size, np.float64) / sides), step.size)
    before, spare = (step.size - inner) // 2, step.size - inner
    margins = tf.pad(tf.stack([before, spare - before], 1), [[1, 1], [0, 0]])
    return tf.pad(_resampled(step, images, inner, is_mask), margins, constant_values=tf.cast(blank, images.dtype))


def _resampled(step: Resampling, images: Tensor, size: Tensor, is_mask: bool) -> Tensor:
    return resized(images[0], size, "nearest" if is_mask else step.method, step.antialias)[None]


def _flipped(step: RandomFlip, images: Tensor, draws: list[Tensor]) -> Tensor:
    is_allowed = [step.direction != "vertical", step.direction != "horizontal"]
    return tf.reverse(images, tf.boolean_mask([2, 1], (tf.stack(draws) < 0.5) & is_allowed))


def _rotated(step: RandomRotate, images: Tensor, draws: list[Tensor], *, is_mask: bool) -> Tensor:
    angle = (2 * draws[0] - 1) * math.radians(step.degrees)
    sin, cos, size = tf.sin(angle), tf.cos(angle), tf.shape(images)[1:3]
    y, x = tf.unstack((tf.cast(size, tf.float64) - 1) / 2, 2)
    matrix = tf.stack([cos, -sin, x - cos * x + sin * y, sin, cos, y - sin * x - cos * y, 0, 0])
    turned = tf.raw_ops.ImageProjectiveTransformV3(
        images=tf.cast(images, tf.float64 if is_mask else tf.float32),
        transforms=tf.cast(matrix[None], tf.float32),
        output_shape=size,
        fill_value=0.0,
        interpolation="NEAREST" if is_mask else "BILINEAR",
        fill_mode=step.fill.upper(),
    )
    return in_type(turned, images.dtype)


def _recolored(step: RandomColor, images: Tensor, field: Field, draws: list[Tensor]) -> Tensor:
    brightness, contrast, saturation, hue = tf.unstack(tf.cast((2 * tf.stack(draws) - 1) * step.limits, tf.float32))
    channels, black = images.shape[-1], field.bounds[0] if field.bounds else 0.0
    colour = (tf.cast(images[..., :3] if channels == 4 else images, tf.float32) - black) * (1 + brightness)
    colour = colour * (1 + contrast) - tf.reduce_mean(colour) * contrast
    if channels in (3, 4) and step.saturation:
        colour = colour * (1 + saturation) - tf.tensordot(colour, tf.constant(LUMA)[:, None], 1) * saturation
    if channels in (3, 4) and step.hue:
        colour = tf.raw_ops.AdjustHue(images=colour, delta=hue)
    result = in_type(tf.clip_by_value(colour + black, *field.bounds) if field.bounds else colour + black, images.dtype)
    return tf.concat([result, images[..., 3:]], -1) if channels == 4 else result
