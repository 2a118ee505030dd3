"""Spectrograms and windows of rows as vectors."""

from __future__ import annotations

from collections.abc import Mapping

import keras
import numpy as np
from keras import layers

from pipeline_cli.compiler.spec.models import Cnn
from pipeline_cli.core.fields import Field
from pipeline_cli.core.frameworks import Tensor
from pipeline_cli.learning.learners.keras.models.parts import flat, joined
from pipeline_cli.learning.learners.keras.models.tables import category
from pipeline_cli.learning.tasks.base import as_float32
from pipeline_cli.modalities.text.networks import embedded

_MOST_LAGS, _FILTERS_IN_TIME = 512, [64, 64]


def convolved_spectrogram(options: Cnn, spectrogram: Tensor, field: Field) -> Tensor:
    """It keeps where in pitch a pattern is, but not when, so it takes sounds of any length."""
    blocks = options.filters or [32, 64, 128]
    hidden = spectrogram if field.is_static else _padded(spectrogram, field, options, len(blocks))
    for filters in blocks:
        hidden = layers.Conv2D(filters, options.kernel_size, padding="same", use_bias=False)(hidden)
        # Keras's own momentum would leave the statistics behind for a small data set's whole training.
        hidden = layers.BatchNormalization(momentum=0.9)(hidden)
        hidden = layers.ReLU()(layers.MaxPooling2D(padding="same")(hidden))
    return flat(keras.ops.max(hidden if field.is_static else hidden[:, : -options.kernel_size], 1))


def convolved_tokens(options: Cnn, tokens: Tensor, field: Field) -> Tensor:
    padded = _padded(tokens, field, options, len(options.filters or _FILTERS_IN_TIME))
    hidden = convolved_in_time(options, embedded(padded, field, masked=False))
    return keras.ops.max(hidden[:, : -options.kernel_size], 1)


def _padded(values: Tensor, field: Field, options: Cnn, blocks: int) -> Tensor:
    """Past the reach of the filters. Once their last outputs are cut, a batch's own padding then changes nothing."""
    more = 2**blocks * (2 * options.kernel_size + 2)
    return keras.ops.pad(values, [[0, 0], [0, more], *[[0, 0]] * (len(values.shape) - 2)], constant_values=field.blank)


def convolved_in_time(options: Cnn, steps: Tensor) -> Tensor:
    for filters in options.filters or _FILTERS_IN_TIME:
        steps = layers.Conv1D(filters, options.kernel_size, padding="same", activation="relu")(steps)
        steps = layers.MaxPooling1D(padding="same")(steps)
    return steps


def as_channels(inputs: Mapping[str, Tensor], windows: Mapping[str, Field]) -> Tensor:
    """[rows, channels], from windows of one size."""

    def channels(name: str, field: Field) -> Tensor:
        is_category = field.classes is not None and not field.multi_hot
        values = category(inputs[name], field) if is_category else as_float32(inputs[name])
        return layers.Reshape((field.sizes[0], -1))(values)

    return joined([channels(name, field) for name, field in windows.items()])


def centred_with_mean(window: Tensor) -> list[Tensor]:
    """A window's values as differences from their mean, and that mean."""
    mean = keras.ops.mean(window, 1, keepdims=True)
    return [layers.Subtract(dtype="float32")([window, mean]), mean]


def autoregression(window: Tensor, windows: np.ndarray, targets: np.ndarray) -> Tensor:
    """The linear forecast that fits a sample best. It holds at levels that train never had, as a network does not."""
    size, last = windows.shape[1], windows[:, -1:].astype(np.float64)
    lags = min(size, _MOST_LAGS)
    given = np.concatenate([windows[:, -lags:-1] - last, last, np.ones_like(last)], 1)
    products = given.T @ given
    # With few records, it stays near to the last value.
    ridge = np.diag([np.trace(products[:-2, :-2]) / len(given)] * (lags - 1) + [0, 0])
    *changes, level, bias = np.linalg.lstsq(products + ridge, given.T @ targets)[0]
    kernel = np.zeros((size, targets.shape[1]))
    kernel[-lags:] = [*changes, level - sum(changes)]
    layer = layers.Dense(targets.shape[1], trainable=False, dtype="float32")
    forecast = layer(window)
    layer.set_weights([kernel, bias])
    return forecast
