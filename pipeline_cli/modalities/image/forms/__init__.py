"""Decoding images, and the steps on them, in TensorFlow's ops, for an exported model."""

from __future__ import annotations

import tensorflow as tf

from pipeline_cli.adapters.tensorflow.forms.base import Form
from pipeline_cli.adapters.tensorflow.forms.decoding import file_content
from pipeline_cli.adapters.tensorflow.forms.randomness import uniform
from pipeline_cli.core.frameworks import Tensor
from pipeline_cli.modalities.image.formats.image import ImageFormat
from pipeline_cli.modalities.image.forms import files, steps
from pipeline_cli.modalities.image.merged_decodes import DecodeRegion
from pipeline_cli.modalities.image.steps.augment import RandomColor, RandomFlip, RandomRotate
from pipeline_cli.modalities.image.steps.base import ImageStep, is_clip
from pipeline_cli.modalities.image.steps.channels_first import ChannelsFirst, ChannelsLast
from pipeline_cli.modalities.image.steps.crops import RegionStep
from pipeline_cli.modalities.image.steps.rescale import Rescale
from pipeline_cli.steps.base import Node
from pipeline_cli.steps.blocks import KEY, Record
from pipeline_cli.steps.decode import Decode


def _decode(step: Decode, node: Node, record: Record, seed: int) -> Record:
    format = step.file_format
    assert isinstance(format, ImageFormat)
    options = file_content(step, node, record), format.channels, format.dtype, format.ground
    if not isinstance(step, DecodeRegion):
        return {step.output: files.decode(*options)[0]}
    draws = uniform(record[KEY], seed, step.window_id, step.window.draws)

    def window(height: Tensor, width: Tensor) -> tuple[Tensor, Tensor]:
        box = steps.window(step.window, height, width, draws)
        return box, tf.reduce_min(box[2:] // step.window.size)

    image, box = files.decode(*options, window)
    return {step.output: steps.finished(step.window, steps.cut(image[None], box), is_mask=False)[0]}


def _rescale(step: Rescale, node: Node, record: Record, seed: int) -> Record:
    scaled = {}
    for name in step.fields:
        factor, offset = step.constants(name, node)
        values = tf.cast(record[name], tf.float32) * factor
        scaled[name] = values + offset if offset.any() else values
    return scaled


def _moved(values: Tensor, source: int, destination: int) -> Tensor:
    """As `np.moveaxis`, for axes that are counted from the end."""
    axes = list(range(values.shape.rank))
    axes.insert(len(axes) + destination, axes.pop(source))
    return tf.transpose(values, axes)


def _channels_first(step: ChannelsFirst, node: Node, record: Record, seed: int) -> Record:
    images = {name: record[name][..., None] if record[name].shape.rank == 3 else record[name] for name in step.fields}
    return {name: _moved(values, -1, -3) for name, values in images.items()}


def _channels_last(step: ChannelsLast, node: Node, record: Record, seed: int) -> Record:
    return {name: _moved(record[name], -3, -1) for name in step.fields}


def _is_on_plain_images(step: ImageStep, node: Node) -> bool:
    return not step.boxes and not any(is_clip(node.before, name) for name in step.fields)


FORMS = [
    Form(ImageFormat, _decode, lambda step, node: step.file_format.palette == "colors"),
    Form(Rescale, _rescale),
    Form(ChannelsFirst, _channels_first),
    Form(ChannelsLast, _channels_last),
    *(
        Form(step_class, steps.apply, _is_on_plain_images)
        for step_class in (RegionStep, RandomFlip, RandomRotate, RandomColor)
    ),
]
