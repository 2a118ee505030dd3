"""Convolutions along a sequence, which several kinds of feature share."""

from __future__ import annotations

from collections.abc import Sequence

import keras
from keras import layers

from pipeline_cli.core.frameworks import Tensor

DEFAULT_FILTERS = (64, 64)  # in each block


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
