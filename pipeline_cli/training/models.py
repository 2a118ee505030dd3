"""Builds the Keras model: one input per feature, a body, and an output layer for the task."""

from __future__ import annotations

import contextlib
import math
import re
import sys
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import keras
import numpy as np
from keras import layers

from pipeline_cli.diagnostics import Mistake
from pipeline_cli.frameworks import Tensor
from pipeline_cli.schema import Field
from pipeline_cli.spec.keras_names import class_name
from pipeline_cli.spec.training import Application, Cnn, Layers, Linear, Mlp, Model, Python
from pipeline_cli.training.scaling_layers import scale_in_float32
from pipeline_cli.training.targets import Goal
from pipeline_cli.transforms.user_code import describe_failure, load_function

# The inputs' keys are always the fields' names, and are what Keras goes by.
warnings.filterwarnings("ignore", "When providing `inputs` as a dict")

_MOST_ONE_HOT, _EMBEDDING_WIDTH = 256, 32
_SMALLEST_FEATURE_MAP = 7
_OPERATIONS = {"cast", "stack", "onehot", "mean", "expanddims", "functional"}
_IMAGENET_DEVIATIONS = np.array([0.229, 0.224, 0.225])


def default_model(features: Mapping[str, Field]) -> Model:
    return Cnn(type="cnn") if any(about.is_image for about in features.values()) else Mlp(type="mlp")


@contextlib.contextmanager
def computing_in(precision: str) -> Iterator[None]:
    before = keras.config.dtype_policy()
    keras.config.set_dtype_policy(precision)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(before)


def build_model(options: Model, features: Mapping[str, Field], goal: Goal) -> keras.Model:
    """Raises Mistake if Keras refuses the options."""
    inputs = {
        name: keras.Input(about.shape, dtype=about.dtype, name=safe)
        for (name, about), safe in zip(features.items(), input_names(features), strict=True)
    }
    try:
        model = keras.Model(inputs, _output(_body(options, inputs, features), goal, options), name="pipe")
        scale_in_float32(model)
        return model
    except Mistake:
        raise
    except Exception as error:
        cause = re.sub(r"\x1b\[\d+m", "", describe_failure(error, whole=True))
        raise Mistake("model-error", f"the model cannot be built: {cause}") from None


def input_names(features: Mapping[str, Field]) -> list[str]:
    """A field's own name, unless Keras refuses it, as it does km/h, or may give it to a layer, as it does dropout."""
    taken = {name.lower() for name in dir(layers)} | _OPERATIONS
    return [
        f"field_{number}" if "/" in name or re.sub(r"_\d+$|_", "", name) in taken | {"", "field"} else name
        for number, name in enumerate(features)
    ]


def _body(options: Model, inputs: dict[str, Tensor], features: Mapping[str, Field]) -> Tensor:
    if isinstance(options, Python):
        built = load_function(options.function, options.folder)(dict(inputs), **options.args)
        if isinstance(built, keras.Model):
            # An unbuilt Sequential takes its input in the type of its first layer.
            scale_in_float32(built)
            takes_dict = (
                built.built
                and not isinstance(built, keras.Sequential)
                and isinstance(getattr(built, "input", {}), dict)
            )
            built = built(inputs if takes_dict or len(inputs) > 1 else next(iter(inputs.values())))
        if not isinstance(built, keras.KerasTensor):
            raise Mistake(
                "model-error", f"the function should return a Keras tensor or model, not {type(built).__name__}"
            )
        return built
    images = {name: about for name, about in features.items() if about.is_image}
    table = _table(inputs, {name: about for name, about in features.items() if name not in images})
    scales_itself = isinstance(options, Application) or (isinstance(options, Layers) and options.rescales)
    pictures = [_picture(inputs[name], about, scale=not scales_itself) for name, about in images.items()]
    if isinstance(options, Layers):
        if not pictures:
            return _stacked(options, _joined(table))
        stacked = _stacked(options, _joined(pictures))
        return _joined([_flat(stacked), *table]) if table else stacked
    if isinstance(options, Application):
        return layers.Dropout(options.dropout)(_joined([*_application(options, pictures), *table]))
    if isinstance(options, Cnn):
        hidden = _joined([*(_convolved(options, picture) for picture in pictures), *table])
        for units in options.units:
            hidden = layers.Dense(units, "relu")(hidden)
        return layers.Dropout(options.dropout)(hidden)
    hidden = _joined([*map(_flat, pictures), *table])
    for units in options.units if isinstance(options, Mlp) else ():
        assert isinstance(options, Mlp)
        hidden = layers.Dense(units, options.activation)(hidden)
        hidden = layers.Dropout(options.dropout)(hidden) if options.dropout else hidden
    return hidden


def _joined(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else layers.Concatenate()(parts)


def _flat(tensor: Tensor) -> Tensor:
    if None in tensor.shape[1:]:
        # A dimension that varies, as padding leaves it, can only be averaged over.
        tensor = keras.ops.mean(tensor, [axis for axis, size in enumerate(tensor.shape) if axis and size is None])
    return tensor if len(tensor.shape) == 2 else layers.Flatten()(tensor)


def _as_float(tensor: Tensor) -> Tensor:
    return tensor if tensor.dtype == "float32" else keras.ops.cast(tensor, "float32")


def _table(inputs: dict[str, Tensor], fields: Mapping[str, Field]) -> list[Tensor]:
    parts, numbers = [], []
    for name, about in fields.items():
        if about.classes is None and not about.shape:
            numbers.append(_as_float(inputs[name]))
        elif about.classes is None:
            parts.append(_flat(_as_float(inputs[name])))
        else:
            parts.append(_flat(_category(inputs[name], len(about.classes), one_hot=about.one_hot)))
    return parts + ([keras.ops.stack(numbers, axis=-1)] if numbers else [])


def _category(values: Tensor, count: int, *, one_hot: bool) -> Tensor:
    """A value that train never had is all zeros, or where train had only one value, the same as that one."""
    if one_hot and count == 1:
        return layers.Rescaling(0.0, [1.0, 0.0], dtype="float32")(values)
    if one_hot:
        return layers.Rescaling([1.0] * count + [0.0], dtype="float32")(values)
    if count <= 1:
        return keras.ops.one_hot(keras.ops.minimum(values, 0), 1)
    if count <= _MOST_ONE_HOT:
        return keras.ops.one_hot(values, count)
    embedding = layers.Embedding(count + 1, _EMBEDDING_WIDTH)
    embedded = embedding(values)
    embedding.set_weights([np.pad(embedding.get_weights()[0][:count], [(0, 1), (0, 0)])])
    return embedded


def _picture(image: Tensor, about: Field, *, scale: bool) -> Tensor:
    image = keras.ops.expand_dims(image, -1) if len(image.shape) == 3 else image
    is_raw = about.is_integer or (about.kind == "image" and not about.scaled)
    factor = (1 / 257 if about.dtype == "uint16" else 1) / (255 if scale and is_raw else 1)
    return _as_float(image) if factor == 1 else layers.Rescaling(factor)(_as_float(image))


def _convolved(options: Cnn, image: Tensor) -> Tensor:
    side = min(size or 64 for size in image.shape[1:3])
    blocks = max(1, math.ceil(math.log2(side / _SMALLEST_FEATURE_MAP)))
    for filters in options.filters or [min(32 * 2 ** ((block + 1) // 2), 256) for block in range(blocks)]:
        image = layers.Conv2D(filters, options.kernel_size, padding="same", activation="relu")(image)
        image = layers.MaxPooling2D(padding="same")(image)
    return _flat(image)


def _application(options: Application, pictures: list[Tensor]) -> list[Tensor]:
    build = getattr(keras.applications, class_name("applications", options.name))
    sizes = {picture.shape[1:3] for picture in pictures}
    shape = (*(sizes.pop() if len(sizes) == 1 else (None, None)), 3)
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
    black, *primaries = sys.modules[build.__module__].preprocess_input(np.eye(4, 3, -1, np.float32)[None, None] * 255)[
        0, 0
    ]
    mixing, results = (np.array(primaries) - np.array(black)) / 255, []
    for picture in pictures:
        kernel = mixing.sum(0, keepdims=True) if picture.shape[-1] == 1 else np.eye(picture.shape[-1], 3) @ mixing
        scaling = layers.Conv2D(3, 1, trainable=False)
        results.append(network(scaling(picture)))
        scaling.set_weights([kernel[None, None], np.array(black)])
    return results


def _complete_imagenet_scaling(network: keras.Model) -> None:
    """EfficientNet's ImageNet weights hold deviations as variances. Keras makes up for it, but not for a file."""
    layer = next(layer for layer in network.layers if isinstance(layer, layers.Normalization))
    if np.allclose(layer.adapt_variance.numpy(), _IMAGENET_DEVIATIONS, atol=1e-3):
        layer.adapt_variance.assign(layer.adapt_variance.numpy() * _IMAGENET_DEVIATIONS)
        layer.finalize_state()


def _stacked(options: Layers, hidden: Tensor) -> Tensor:
    for number, layer in enumerate(options.layers):
        [(name, arguments)] = layer.items()
        try:
            build = getattr(layers, name)
            hidden = (build(**arguments) if isinstance(arguments, dict) else build(arguments))(hidden)
        except Exception as error:
            raise Mistake(
                "model-error", f"{name} failed: {describe_failure(error, whole=True)}", at=("layers", number)
            ) from None
    return hidden


def _last_layer(tensor: Tensor) -> Any:
    operation = tensor._keras_history.operation
    while isinstance(operation, keras.Model):
        operation = operation.layers[-1]
    return operation


def _output(hidden: Tensor, goal: Goal, options: Model) -> Tensor:
    width, last = len(goal.classes) or 1, _last_layer(hidden)
    is_softmax = isinstance(last, layers.Softmax) or getattr(last, "activation", None) is keras.activations.softmax
    is_own = isinstance(options, Layers | Python)
    if is_own and is_softmax and hidden.shape[1:] != (len(goal.classes),):
        raise Mistake(
            "model-error",
            f"the last layer gives {hidden.shape[-1]} probabilities, but there are {len(goal.classes)} classes",
        )
    if not (is_own and hidden.shape[1:] == (width,) and (is_softmax or not goal.classes)):
        penalty = keras.regularizers.L2(options.l2) if isinstance(options, Linear) and options.l2 else None
        # The output stays float32 under mixed precision.
        activation = "softmax" if goal.classes else None
        hidden = layers.Dense(width, activation, kernel_regularizer=penalty, dtype="float32")(_flat(hidden))
    return _as_float(hidden) if goal.classes else layers.Rescaling(goal.deviation, goal.mean, dtype="float32")(hidden)
