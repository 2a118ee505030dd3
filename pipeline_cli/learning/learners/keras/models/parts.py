"""Small operations on Keras's symbolic tensors, which every type of model uses."""

from __future__ import annotations

import keras
from keras import layers

from pipeline_cli.core.frameworks import Tensor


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
