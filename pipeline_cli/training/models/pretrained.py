"""Networks that somebody else has trained, from KerasHub."""

from __future__ import annotations

import contextlib
import functools
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np
import xxhash
from keras import layers

from pipeline_cli.diagnostics import Mistake, install_hint, notices, shown_path
from pipeline_cli.frameworks import Tensor
from pipeline_cli.schema import Field
from pipeline_cli.tasks.base import as_float32
from pipeline_cli.transforms.user_code import describe_failure

_EXAMPLE = "Name a network for images that KerasHub can load, such as hf://timm/resnet18.a1_in1k."
_IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}


@dataclass(frozen=True)
class Backbone:
    # Its last features, and for a convolutional one its features at each size, the largest first.
    network: keras.Model
    pyramid: keras.Model | None
    # What it wants done to each colour from 0 to 255.
    scale: np.ndarray
    offset: np.ndarray

    @functools.cached_property
    def digest(self) -> str:
        """Of its weights as they were loaded."""
        state = xxhash.xxh3_128(repr([self.scale.tolist(), self.offset.tolist(), self.network.compute_dtype]).encode())
        for weights in self.network.get_weights():
            state.update(weights.tobytes())
        return state.hexdigest()

    def features(self, image: Tensor, about: Field) -> Tensor:
        """One vector for each image."""
        found = self.network(self.scaled(image, about))
        if len(found.shape) == 4:
            return layers.GlobalAveragePooling2D()(found)
        # A transformer's first token stands for the whole image.
        return found[:, 0] if len(found.shape) == 3 else found

    def scaled(self, image: Tensor, about: Field) -> Tensor:
        """Any `rescale` is undone, grey is repeated, and alpha is dropped."""
        image = as_float32(keras.ops.expand_dims(image, -1) if len(image.shape) == 3 else image)
        image = (
            keras.ops.repeat(image, 3, -1) if image.shape[-1] == 1 else image[..., :3] if image.shape[-1] > 3 else image
        )
        if None not in (size := self.network.input.shape[1:3]) and size != image.shape[1:3]:
            image = layers.Resizing(*size, dtype="float32")(image)
        low, high = about.bounds or (0, 65535 if about.dtype == "uint16" else 255)
        scale = self.scale * 255 / (high - low)
        return layers.Rescaling(scale.tolist(), (self.offset - low * scale).tolist(), dtype="float32")(image)


def load_backbone(name: str, *, trainable: bool) -> Backbone:
    """Raises Mistake."""
    try:
        import keras_hub

        _check_reachable(name)
        published = _published_preparation(name)
        size = published.get("crop_size")
        shape = {"image_shape": (size["height"], size["width"], 3)} if isinstance(size, dict) else {}
        loaded = keras_hub.models.Backbone.from_preset(name, **shape)
        if len(loaded.inputs) != 1 or len(loaded.inputs[0].shape) != 4:
            raise Mistake("model-mismatch", f"'{name}' does not take images", _EXAMPLE)
        scaling = _scaling(keras_hub, name, published)
    except Mistake:
        raise
    except ImportError as error:
        raise Mistake("missing-library", f"it needs another library: {error}", install_hint("pretrained")) from None
    except Exception as error:
        # Each hub and format has errors of its own.
        cause = describe_failure(error, whole=True)
        raise Mistake("bad-model", f"'{name}' cannot be loaded: {cause}", _EXAMPLE) from None
    inside = loaded._flatten_layers(include_self=False)
    for layer in inside:
        layer.trainable = trainable and not isinstance(layer, layers.BatchNormalization)
    given, last = loaded.inputs[0], loaded.outputs[0]
    levels = [it for it in getattr(loaded, "pyramid_outputs", {}).values() if len(it.shape) == 4]
    pyramid = keras.Model(given, levels, name="backbone") if levels else None
    # Keras's own layers load without KerasHub. Some of KerasHub's load only as part of their whole network.
    if not all(type(layer).__module__.startswith("keras.") for layer in inside):
        given = keras.Input(given.shape[1:])
        last = keras.tree.flatten(loaded(keras.tree.pack_sequence_as(loaded.input, [given])))[0]
    return Backbone(keras.Model(given, last, name="backbone"), pyramid, *scaling)


def _check_reachable(name: str) -> None:
    """KerasHub gives one message for no network, a wrong name and a refusal."""
    if os.path.isabs(name) and not os.path.isfile(os.path.join(name, "config.json")):
        hint = "A model on the hub is named as hf://owner/name."
        raise Mistake("bad-model", f"there is no folder {shown_path(name)} with a config.json", hint)
    if not name.startswith("hf://"):
        return
    from huggingface_hub import errors, hf_hub_download

    try:
        hf_hub_download(name.removeprefix("hf://"), "config.json")
    except errors.LocalEntryNotFoundError as error:
        if getattr(getattr(error.__cause__, "response", None), "status_code", 500) < 500:
            raise _not_on_the_hub(name) from None
        hint = "Connect once, or copy its files to a folder and name that."
        raise Mistake(
            "network-error", f"the hub cannot be reached, and '{name}' has not been fetched before", hint
        ) from None
    except (errors.HfHubHTTPError, errors.EntryNotFoundError, errors.HFValidationError):
        raise _not_on_the_hub(name) from None


def _not_on_the_hub(name: str) -> Mistake:
    hint = "Check its name. For one that is private or gated, run `hf auth login`."
    return Mistake("bad-model", f"the hub has no model '{name}' that you may read", hint)


def _published_preparation(name: str) -> dict[str, Any]:
    """That of a model in the format of Transformers, which KerasHub does not read."""
    from huggingface_hub import errors, hf_hub_download

    with contextlib.suppress(FileNotFoundError, errors.EntryNotFoundError, errors.HfHubHTTPError):
        is_on_hub, file = name.startswith("hf://"), "preprocessor_config.json"
        path = hf_hub_download(name.removeprefix("hf://"), file) if is_on_hub else os.path.join(name, file)
        return dict(json.loads(Path(path).read_bytes()))
    return {}


def _scaling(keras_hub: Any, name: str, published: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    with contextlib.suppress(FileNotFoundError):
        if (converter := keras_hub.layers.ImageConverter.from_preset(name)) is not None:
            scale, offset = converter.scale, converter.offset
            return np.full(3, 1.0 if scale is None else scale), np.full(3, 0.0 if offset is None else offset)
    if "image_mean" not in published:
        notices.info("'%s' does not say how to scale its input, so it gets ImageNet's mean and deviation.", name)
    means, deviations = (np.full(3, (_IMAGENET | published)[key]) for key in _IMAGENET)
    return 1 / (255 * deviations), -means / deviations
