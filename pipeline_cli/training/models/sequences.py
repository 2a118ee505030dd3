"""Spectrograms and windows of rows as vectors."""

from __future__ import annotations

from collections.abc import Mapping

import keras
import numpy as np
from keras import layers

from pipeline_cli.frameworks import Tensor
from pipeline_cli.schema import Field
from pipeline_cli.spec.models import Cnn
from pipeline_cli.tasks.base import as_float32
from pipeline_cli.training.models.parts import flat, joined
from pipeline_cli.training.models.tables import category
from pipeline_cli.training.models.texts import embedded

_MOST_LAGS, _FILTERS_IN_TIME = 512, [64, 64]


def convolved_spectrogram(options: Cnn, spectrogram: Tensor, about: Field) -> Tensor:
    """It keeps where in pitch a pattern is, but not when, so it takes sounds of any length."""
    blocks = options.filters or [32, 64, 128]
    hidden = spectrogram if about.is_static else _padded(spectrogram, about, options, len(blocks))
    for filters in blocks:
        hidden = layers.Conv2D(filters, options.kernel_size, padding="same", use_bias=False)(hidden)
        # Keras's own momentum would leave the statistics behind for a small data set's whole training.
        hidden = layers.BatchNormalization(momentum=0.9)(hidden)
        hidden = layers.ReLU()(layers.MaxPooling2D(padding="same")(hidden))
    return flat(keras.ops.max(hidden if about.is_static else hidden[:, : -options.kernel_size], 1))


def convolved_tokens(options: Cnn, tokens: Tensor, about: Field) -> Tensor:
    padded = _padded(tokens, about, options, len(options.filters or _FILTERS_IN_TIME))
    hidden = convolved_in_time(options, embedded(padded, about, masked=False))
    return keras.ops.max(hidden[:, : -options.kernel_size], 1)


def _padded(values: Tensor, about: Field, options: Cnn, blocks: int) -> Tensor:
    """Past the reach of the filters. Once their last outputs are cut, a batch's own padding then changes nothing."""
    more = 2**blocks * (2 * options.kernel_size + 2)
    return keras.ops.pad(values, [[0, 0], [0, more], *[[0, 0]] * (len(values.shape) - 2)], constant_values=about.blank)


def convolved_in_time(options: Cnn, steps: Tensor) -> Tensor:
    for filters in options.filters or _FILTERS_IN_TIME:
        steps = layers.Conv1D(filters, options.kernel_size, padding="same", activation="relu")(steps)
        steps = layers.MaxPooling1D(padding="same")(steps)
    return steps


def as_channels(inputs: Mapping[str, Tensor], windows: Mapping[str, Field]) -> Tensor:
    """[rows, channels], from windows of one size."""

    def channels(name: str, about: Field) -> Tensor:
        is_category = about.classes is not None and not about.multi_hot
        values = category(inputs[name], about) if is_category else as_float32(inputs[name])
        return layers.Reshape((about.sizes[0], -1))(values)

    return joined([channels(name, about) for name, about in windows.items()])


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
