"""Networks that turn an image into a vector."""

from __future__ import annotations

import contextlib
import math
import sys
from collections.abc import Callable, Sequence

import keras
import numpy as np
from keras import layers

from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.fields import Field
from pipeline_cli.core.frameworks import Tensor
from pipeline_cli.learning.learners.keras.models.bodies import table_vectors
from pipeline_cli.learning.learners.keras.models.networks import Feature, Inputs
from pipeline_cli.learning.learners.keras.models.parts import as_float32, flat, joined
from pipeline_cli.learning.learners.keras.names import class_name
from pipeline_cli.modalities.image.kinds import Image, one_frame
from pipeline_cli.modalities.image.models import Application

_SMALLEST_FEATURE_MAP = 7  # pixels a side, at which the usual networks for ImageNet end
_IMAGENET_DEVIATIONS = np.array([0.229, 0.224, 0.225])


def with_channels_last(image: Tensor, field: Field) -> Tensor:
    """Floats of [height, width, channels], the only order that Keras's convolutions take on a CPU."""
    if not field.has_channels_first:
        return as_float32(keras.ops.expand_dims(image, -1) if len(image.shape) == 3 else image)
    *frames, channels, height, width = range(1, len(image.shape))
    return layers.Permute((*frames, height, width, channels), dtype="float32")(as_float32(image))


def as_pixels(feature: Feature, *, scale: bool) -> Tensor:
    """Floats of [height, width, channels]. Pixels as they were decoded go from 0 to 1 with `scale`, else to 255."""
    _, image, field = feature
    image = with_channels_last(image, field)
    # Any array may have gone through `channels_first`, so its floats need not be those of a decoded file.
    is_decoded = isinstance(one_frame(field).kind, Image) and not field.has_channels_first
    is_raw = field.is_integer or (is_decoded and not field.scaled)
    factor = (1 / 257 if field.dtype == "uint16" else 1) / (255 if scale and is_raw else 1)
    return image if factor == 1 else layers.Rescaling(factor)(image)


def _clip_shape(clip: Tensor) -> tuple[int, ...]:
    if None in clip.shape[1:]:
        raise SpecError("model-mismatch", "this model needs clips of one size", "Put a `resize` after `decode`.")
    return tuple(clip.shape[1:])


def with_frames_as_channels(pixels: Tensor) -> Tensor:
    """A clip as one image with the colours of all its frames, in which a convolution sees motion. An image stays."""
    if len(pixels.shape) == 4:
        return pixels
    frames, height, width, channels = _clip_shape(pixels)
    return layers.Reshape((height, width, frames * channels))(layers.Permute((2, 3, 1, 4))(pixels))


def mean_over_frames(vector_of: Callable[[Tensor], Tensor], pixels: Tensor) -> Tensor:
    """The vector of an image, or the mean of those of a clip's frames, which all go through in one batch."""
    if len(pixels.shape) < 5:
        return vector_of(pixels)
    frames, *frame = _clip_shape(pixels)
    vectors = vector_of(keras.ops.reshape(pixels, (-1, *frame)))
    return keras.ops.mean(keras.ops.reshape(vectors, (-1, frames, vectors.shape[-1])), 1)


def convolved(image: Tensor, filters: Sequence[int] | None, kernel_size: int) -> Tensor:
    side = min(size or 64 for size in image.shape[1:3])
    blocks = max(1, math.ceil(math.log2(side / _SMALLEST_FEATURE_MAP)))
    for count in filters or [min(32 * 2 ** ((block + 1) // 2), 256) for block in range(blocks)]:
        image = layers.Conv2D(count, kernel_size, padding="same", activation="relu")(image)
        image = layers.MaxPooling2D(padding="same")(image)
    return flat(image)


def application(options: Application, images: Sequence[Feature], others: Inputs) -> Tensor:
    """The vector that one of `keras.applications` makes of each image, joined with those of the other features."""
    table = table_vectors(others, with_levels=True)
    pictures = [as_pixels(image, scale=False) for image in images]
    build = getattr(keras.applications, class_name("applications", options.name))
    sizes = {picture.shape[-3:-1] for picture in pictures}
    shape = (*(sizes.pop() if len(sizes) == 1 else (None, None)), 3)
    # Keras prints the progress of a download where a command's own result belongs.
    with contextlib.redirect_stdout(sys.stderr):
        network = build(
            include_top=False,
            weights=None if options.weights == "none" else options.weights,
            input_shape=shape,
            pooling="avg",
        )
    if options.weights not in ("none", "imagenet") and build.__module__.endswith(".efficientnet"):
        _complete_imagenet_scaling(network)
    network.trainable = options.weights == "none" if options.trainable is None else options.trainable
    # Each family's preprocess_input is an affine map of the colours. As a fixed layer, it is saved with the model.
    black_red_green_blue = np.eye(4, 3, -1, np.float32)[None, None] * 255
    black, *primaries = sys.modules[build.__module__].preprocess_input(black_red_green_blue)[0, 0]
    mixing, results = (np.array(primaries) - np.array(black)) / 255, []
    for picture in pictures:
        kernel = mixing.sum(0, keepdims=True) if picture.shape[-1] == 1 else np.eye(picture.shape[-1], 3) @ mixing
        scaling = layers.Conv2D(3, 1, trainable=False)
        results.append(mean_over_frames(lambda it, scaling=scaling: network(scaling(it)), picture))  # type: ignore[misc]
        scaling.set_weights([kernel[None, None], np.array(black)])
    return layers.Dropout(options.dropout)(joined([*results, *table]))


def _complete_imagenet_scaling(network: keras.Model) -> None:
    """EfficientNet's ImageNet weights hold deviations as variances. Keras makes up for it, but not for a file."""
    layer = next(layer for layer in network.layers if isinstance(layer, layers.Normalization))
    if np.allclose(layer.adapt_variance.numpy(), _IMAGENET_DEVIATIONS, atol=1e-3):
        layer.adapt_variance.assign(layer.adapt_variance.numpy() * _IMAGENET_DEVIATIONS)
        layer.finalize_state()
