"""From an image to features for each of its pixels."""

from __future__ import annotations

from collections.abc import Sequence

from keras import layers

from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.frameworks import Tensor

# Keras's own would take hundreds of steps to learn the statistics that prediction uses.
_MOMENTUM = 0.9


def _convolved(image: Tensor, filters: int, times: int = 2) -> Tensor:
    for _ in range(times):
        image = layers.Conv2D(filters, 3, padding="same", use_bias=False)(image)
        image = layers.ReLU()(layers.BatchNormalization(momentum=_MOMENTUM)(image))
    return image


def unet_encoder(image: Tensor, filters: Sequence[int]) -> list[Tensor]:
    """The features at each size, the largest first."""
    levels = [_convolved(image, filters[0])]
    for width in filters[1:]:
        levels.append(_convolved(layers.MaxPooling2D(padding="same")(levels[-1]), width))
    return levels


def unet_decoder(levels: Sequence[Tensor], filters: Sequence[int], times: int = 2) -> Tensor:
    if None in levels[0].shape[1:3]:
        raise SpecError("model-error", "a U-Net needs images of one size", "Add a `resize`.")
    hidden = levels[-1]
    for number, across in reversed(list(enumerate(levels[:-1]))):
        width = filters[min(number, len(filters) - 1)]
        # Narrowing it first makes the larger image cheaper.
        hidden = layers.Resizing(*across.shape[1:3])(layers.Conv2D(width, 1)(hidden))
        hidden = _convolved(layers.Concatenate()([hidden, across]), width, times)
    return hidden
