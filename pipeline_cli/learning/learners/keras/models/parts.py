"""What the kinds of model share."""

from __future__ import annotations

import keras
from keras import layers

from pipeline_cli.core.fields import Field
from pipeline_cli.core.frameworks import Tensor
from pipeline_cli.learning.tasks.base import as_float32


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


def as_picture(image: Tensor, field: Field, *, scale: bool) -> Tensor:
    image = keras.ops.expand_dims(image, -1) if len(image.shape) == 3 else image
    is_raw = field.is_integer or (field.kind == "image" and not field.scaled)
    factor = (1 / 257 if field.dtype == "uint16" else 1) / (255 if scale and is_raw else 1)
    return as_float32(image) if factor == 1 else layers.Rescaling(factor)(as_float32(image))
