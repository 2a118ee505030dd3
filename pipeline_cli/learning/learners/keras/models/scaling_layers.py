"""Makes the layers that scale a model's input do their job: in float32, and with the statistics of train."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from pipeline_cli.adapters.tensorflow.failures import explaining
from pipeline_cli.core.diagnostics import notices
from pipeline_cli.core.frameworks import Tensor
from pipeline_cli.learning.learners.keras.feed import Feed
from pipeline_cli.learning.learners.keras.models.parts import all_layers
from pipeline_cli.steps.blocks import Record


def scale_in_float32(layer: keras.Layer) -> bool:
    """Values above 65,504 overflow in float16 before they are scaled. Returns whether the layer scales any."""
    if isinstance(layer, layers.Rescaling | layers.Normalization):
        is_changed = layer.compute_dtype != "float32"
        layer.dtype_policy = "float32"
        if is_changed and isinstance(layer, layers.Normalization) and layer.built and layer.input_mean is not None:
            # It holds the given statistics in the type that it was built with.
            layer.build_from_config(layer.get_build_config())
        return bool(is_changed)
    if not isinstance(layer, keras.Model):
        return False
    last = max((number for number, inner in enumerate(layer.layers) if scale_in_float32(inner)), default=None)
    if last is None:
        return False
    for earlier in (layer, *layer.layers[:last]):
        if earlier is layer or not earlier.weights:
            earlier.dtype_policy = "float32"
    return True


def adapt_normalizations(model: keras.Model, feed: Feed) -> None:
    """Those that have no statistics yet, each in a pass of its own, since one may feed the next."""
    waiting = [
        layer
        for layer in _adaptable(model)
        if not layer.adapt_mean.numpy().any() and (layer.adapt_variance.numpy() == 1).all()
    ]
    while waiting and (adapted := _adapt_first(model, feed, waiting)):
        waiting.remove(adapted)


def refresh_normalizations(model: keras.Model) -> None:
    """A Normalization layer works from copies of its variables, which loading them leaves as they were."""
    for layer in _adaptable(model):
        layer.finalize_state()


def _adaptable(model: keras.Model) -> list[layers.Normalization]:
    found = (layer for layer in all_layers(model) if isinstance(layer, layers.Normalization))
    return [layer for layer in found if layer.built and layer.input_mean is None]


def _adapt_first(model: keras.Model, feed: Feed, waiting: list[layers.Normalization]) -> Any:
    """Returns the first of the layers that the model calls, if it calls any."""
    called: list[tuple[Any, Tensor]] = []

    def catch(layer: Any, inputs: Tensor) -> Tensor:
        called.append((layer, inputs))
        return inputs

    def input_of_first(features: Record, targets: Tensor, keys: Tensor) -> list[Tensor]:
        # A layer deep in a model of the user's has no symbolic input, so it is caught on its way through.
        for layer in waiting:
            layer.call = functools.partial(catch, layer)
        try:
            model(feed.widened(features, keys), training=False)
        finally:
            for layer in waiting:
                del layer.call
        return [tf.cast(called[0][1], tf.float64)] if called else []

    caught = tf.function(input_of_first, autograph=False).get_concrete_function(*feed.element_spec)
    if not called:
        return None
    layer = called[0][0]
    notices.info("Reading train once to adapt '%s'", layer.name)
    with explaining():
        batches = itertools.islice(feed.one_pass(), feed.plan.result.count.size or 1)
        mean, variance = _moments((caught(*batch)[0].numpy() for batch in batches), layer.axis)
    layer.adapt_mean.assign(mean)
    # Keras would divide a value that never varied by next to nothing.
    layer.adapt_variance.assign(np.where(variance > (mean * 1e-7) ** 2, variance, 1))
    layer.finalize_state()
    return layer


def _moments(batches: Iterator[np.ndarray], kept: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    count, mean, variance = 0, np.zeros(()), np.zeros(())
    for values in batches:
        axes = tuple(axis for axis in range(values.ndim) if axis not in kept and axis - values.ndim not in kept)
        added = int(np.prod([values.shape[axis] for axis in axes]))
        count += added
        share, shift = added / count, values.mean(axes) - mean
        variance = (1 - share) * (variance + share * shift**2) + share * values.var(axes)
        mean = mean + share * shift
    return mean, variance
