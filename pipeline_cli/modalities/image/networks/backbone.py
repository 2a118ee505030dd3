"""Pretrained networks for images, each with the scaling that its input needs."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from keras import layers

from pipeline_cli.core.diagnostics import SpecError, notices
from pipeline_cli.core.fields import Field
from pipeline_cli.core.frameworks import Tensor
from pipeline_cli.io.hub import model_settings
from pipeline_cli.learning.learners.keras.models.parts import all_layers
from pipeline_cli.learning.learners.keras.models.pretrained import Backbone, loading
from pipeline_cli.learning.learners.keras.models.published_weights import load_network
from pipeline_cli.modalities.image.kinds import one_frame
from pipeline_cli.modalities.image.networks.classifiers import mean_over_frames, with_channels_last
from pipeline_cli.modalities.image.pixels.resampling import resizing_matrix

_EXAMPLE = "Name a network for images that KerasHub can load, such as hf://timm/resnet18.a1_in1k."
_IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}


@dataclass(frozen=True)
class ImageBackbone(Backbone):
    """A convolutional network or a vision transformer, without its classifier."""

    # For a convolutional one, its features at each size, the largest first.
    pyramid: keras.Model | None
    # What it wants done to each colour from 0 to 255.
    scale: np.ndarray
    offset: np.ndarray

    def _scaling(self) -> list[list[float]]:
        return [self.scale.tolist(), self.offset.tolist()]

    def features(self, pixels: Tensor, field: Field) -> Tensor:
        return mean_over_frames(lambda image: self._vector(image, one_frame(field)), pixels)

    def _vector(self, image: Tensor, field: Field) -> Tensor:
        found = self.network(self.scaled(image, field))
        if len(found.shape) == 4:
            return layers.GlobalAveragePooling2D()(found)
        # A transformer's first token stands for the whole image.
        return found[:, 0] if len(found.shape) == 3 else found

    def scaled(self, image: Tensor, field: Field) -> Tensor:
        """Any `rescale` is undone, grey is repeated, and alpha is dropped."""
        image = with_channels_last(image, field)
        if image.shape[-1] == 1:
            image = keras.ops.repeat(image, 3, -1)
        elif image.shape[-1] > 3:
            image = image[..., :3]
        if None not in (size := self.network.input.shape[1:3]) and size != image.shape[1:3]:
            image = _resized(image, size)
        bounds = field.bounds or (0, 65535 if field.dtype == "uint16" else 255)
        low, high = (np.resize(bound, 3) for bound in bounds)
        scale = self.scale * 255 / (high - low)
        return layers.Rescaling(scale.tolist(), (self.offset - low * scale).tolist(), dtype="float32")(image)


def _resized(image: Tensor, size: tuple[int, int]) -> Tensor:
    """Antialiased, as the network's own images were."""
    if None in image.shape[1:3]:
        return layers.Resizing(*size, antialias=True, dtype="float32")(image)
    if image.shape[1] <= size[0] and image.shape[2] <= size[1]:
        return layers.Resizing(*size, dtype="float32")(image)
    # LiteRT and ONNX have no antialiased resize, but can multiply by its weights.
    rows, columns = (resizing_matrix(old, new) for old, new in zip(image.shape[1:3], size, strict=True))
    image = keras.ops.matmul(keras.ops.transpose(image, (0, 3, 1, 2)), columns)
    image = keras.ops.matmul(keras.ops.transpose(image, (0, 1, 3, 2)), rows)
    return keras.ops.transpose(image, (0, 3, 2, 1))


def load_backbone(name: str, *, trainable: bool) -> Backbone:
    """Raises SpecError."""
    with loading(name, _EXAMPLE) as keras_hub:
        # KerasHub does not read this file of a model in the format of Transformers.
        published = model_settings(name, "preprocessor_config.json")
        size = published.get("crop_size")
        shape = {"image_shape": (size["height"], size["width"], 3)} if isinstance(size, dict) else {}
        loaded = load_network(name, **shape)
        if len(loaded.inputs) != 1 or len(loaded.inputs[0].shape) != 4:
            raise SpecError("model-mismatch", f"'{name}' does not take images", _EXAMPLE)
        scaling = _scaling(keras_hub, name, published)

    inside = all_layers(loaded)
    for layer in inside:
        layer.trainable = trainable and not isinstance(layer, layers.BatchNormalization)
        if hasattr(layer, "interpolated_position_embeddings"):
            # DINOv2 works these out again from its published ones whenever it is loaded, so their training is lost.
            layer.interpolated_position_embeddings.trainable = False
    given, last = loaded.inputs[0], loaded.outputs[0]
    levels = [it for it in getattr(loaded, "pyramid_outputs", {}).values() if len(it.shape) == 4]
    pyramid = keras.Model(given, levels, name="backbone") if levels else None
    # Keras's own layers load without KerasHub. Some of KerasHub's load only as part of their whole network.
    if not all(type(layer).__module__.startswith("keras.") for layer in inside):
        given = keras.Input(given.shape[1:])
        last = keras.tree.flatten(loaded(keras.tree.pack_sequence_as(loaded.input, [given])))[0]
    return ImageBackbone(keras.Model(given, last, name="backbone"), pyramid, *scaling)


def _scaling(keras_hub: Any, name: str, published: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    with contextlib.suppress(FileNotFoundError):
        if (converter := keras_hub.layers.ImageConverter.from_preset(name)) is not None:
            scale, offset = converter.scale, converter.offset
            return np.full(3, 1.0 if scale is None else scale), np.full(3, 0.0 if offset is None else offset)
    if "image_mean" not in published:
        notices.info("'%s' does not say how to scale its input, so it gets ImageNet's mean and deviation.", name)
    means, deviations = (np.full(3, (_IMAGENET | published)[key]) for key in _IMAGENET)
    return 1 / (255 * deviations), -means / deviations
