"""Small operations on Keras's symbolic tensors, which every type of model uses."""

from __future__ import annotations

from collections.abc import Sequence

import keras
from keras import layers

from pipeline_cli.core.frameworks import Tensor

SEQUENCE_FILTERS = (64, 64)  # by default, in each block of convolution along a sequence


def all_layers(model: keras.Model) -> list[keras.Layer]:
    """Those inside other layers too, which Keras has no public way to list."""
    return list(model._flatten_layers(include_self=False))


def joined(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else layers.Concatenate()(parts)


def flat(tensor: Tensor) -> Tensor:
    if None in tensor.shape[1:]:
        # A dimension that varies, as padding leaves it, can only be averaged over.
        tensor = keras.ops.mean(tensor, [axis for axis, size in enumerate(tensor.shape) if axis and size is None])
    return tensor if len(tensor.shape) == 2 else layers.Flatten()(tensor)


def as_float32(tensor: Tensor) -> Tensor:
    return tensor if tensor.dtype == "float32" else keras.ops.cast(tensor, "float32")


def convolved(steps: Tensor, filters: Sequence[int], kernel_size: int) -> Tensor:
    """[steps, channels] after a convolution and a pooling for each number of filters."""
    for count in filters:
        steps = layers.Conv1D(count, kernel_size, padding="same", activation="relu")(steps)
        steps = layers.MaxPooling1D(padding="same")(steps)
    return steps


def padded(steps: Tensor, padding: float, blocks: int, kernel_size: int) -> Tensor:
    """Past the reach of the filters. Once their last outputs are cut, a batch's own padding then changes nothing."""
    more = 2**blocks * (2 * kernel_size + 2)
    return keras.ops.pad(steps, [[0, 0], [0, more], *[[0, 0]] * (len(steps.shape) - 2)], constant_values=padding)
