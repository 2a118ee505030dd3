"""The U-Net, which gives features for each pixel of an image."""

from __future__ import annotations

from collections.abc import Sequence

import keras
from keras import layers

from pipeline_cli.compiler.spec.models import Model
from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.frameworks import Tensor
from pipeline_cli.learning.learners.keras.models.networks import Feature
from pipeline_cli.learning.learners.keras.models.parts import joined
from pipeline_cli.learning.learners.keras.models.pretrained import Backbone
from pipeline_cli.modalities.image.models import Unet
from pipeline_cli.modalities.image.networks.backbone import ImageBackbone
from pipeline_cli.modalities.image.networks.classifiers import as_pixels

# Keras's own would take hundreds of steps to learn the statistics that prediction uses.
_MOMENTUM = 0.9


def unet(options: Model, images: Sequence[Feature], backbone: Backbone | None) -> Tensor:
    """A backbone is its way down. A model of another type than `unet` gets the default filters."""
    filters = (options if isinstance(options, Unet) else Unet(type="unet")).filters
    if not isinstance(backbone, ImageBackbone):
        return _decoder(_encoder(joined([as_pixels(image, scale=True) for image in images]), filters), filters)
    if backbone.pyramid is None:
        hint = "Name a convolutional one, such as hf://timm/resnet18.a1_in1k."
        raise SpecError("model-mismatch", f"'{options.backbone}' has no features at several sizes for a U-Net", hint)
    # A network that could not be loaded again fails here, and not after its training.
    keras.models.clone_model(backbone.pyramid)
    scaled = [backbone.scaled(image, field) for _, image, field in images]
    levels = [joined(list(level)) for level in zip(*map(backbone.pyramid, scaled), strict=True)]
    return _decoder([*_encoder(joined(scaled), filters[:1]), *levels], filters, times=1)


def _convolved(image: Tensor, filters: int, times: int = 2) -> Tensor:
    for _ in range(times):
        image = layers.Conv2D(filters, 3, padding="same", use_bias=False)(image)
        image = layers.ReLU()(layers.BatchNormalization(momentum=_MOMENTUM)(image))
    return image


def _encoder(image: Tensor, filters: Sequence[int]) -> list[Tensor]:
    """The features at each size, the largest first."""
    levels = [_convolved(image, filters[0])]
    for width in filters[1:]:
        levels.append(_convolved(layers.MaxPooling2D(padding="same")(levels[-1]), width))
    return levels


def _decoder(levels: Sequence[Tensor], filters: Sequence[int], times: int = 2) -> Tensor:
    if None in levels[0].shape[1:3]:
        raise SpecError("model-error", "a U-Net needs images of one size", "Add a `resize`.")
    hidden = levels[-1]
    for number, across in reversed(list(enumerate(levels[:-1]))):
        width = filters[min(number, len(filters) - 1)]
        # Narrowing it first makes the larger image cheaper.
        hidden = layers.Resizing(*across.shape[1:3])(layers.Conv2D(width, 1)(hidden))
        hidden = _convolved(layers.Concatenate()([hidden, across]), width, times)
    return hidden
