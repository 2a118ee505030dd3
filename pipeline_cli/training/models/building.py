"""Builds the Keras model: one input per feature, a body, and an output layer for each target."""

from __future__ import annotations

import contextlib
import functools
import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import keras
import numpy as np
from keras import layers

from pipeline_cli.diagnostics import Mistake
from pipeline_cli.frameworks import Tensor
from pipeline_cli.schema import Field
from pipeline_cli.spec.training import Application, Cnn, Layers, Linear, Mlp, Model, Pretrained, Python, Unet
from pipeline_cli.tasks.base import Body, Task
from pipeline_cli.training.models.images import application, convolved
from pipeline_cli.training.models.parts import as_picture, flat, joined
from pipeline_cli.training.models.pretrained import Backbone, load_backbone
from pipeline_cli.training.models.scaling_layers import scale_in_float32
from pipeline_cli.training.models.tables import along_quantiles, table_parts
from pipeline_cli.training.models.unet import way_down, way_up
from pipeline_cli.transforms.user_code import describe_failure, load_function

# The inputs' keys are always the fields' names, and are what Keras goes by.
warnings.filterwarnings("ignore", "When providing `inputs` as a dict")

_OPERATIONS = {"cast", "stack", "onehot", "mean", "expanddims", "functional", "repeat", "getitem", "backbone"}
# Gives a sample from train of each of some features.
Sampler = Callable[[Sequence[str]], Mapping[str, np.ndarray]]


@dataclass(frozen=True)
class Network:
    model: keras.Model
    backbone: Backbone | None = None
    # Where a backbone gives one vector for each image: what does so, and the rest, which takes that for the image.
    encoders: Mapping[str, keras.Model] = field(default_factory=dict)
    rest: keras.Model | None = None


def default_model(features: Mapping[str, Field], tasks: Sequence[Task]) -> Model:
    if any(task.per_pixel for task in tasks):
        return Unet(type="unet")
    return Cnn(type="cnn") if any(about.is_image for about in features.values()) else Mlp(type="mlp")


@contextlib.contextmanager
def computing_in(precision: str) -> Iterator[None]:
    before = keras.config.dtype_policy()
    keras.config.set_dtype_policy(precision)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(before)


def build_network(options: Model, features: Mapping[str, Field], tasks: Sequence[Task], sample: Sampler) -> Network:
    """The model gives a tensor, or for several targets a dict of them. Raises Mistake."""
    inputs = {
        name: keras.Input(about.shape, dtype=about.dtype, name=safe)
        for (name, about), safe in zip(features.items(), input_names(features), strict=True)
    }
    backbone = load_backbone(options.backbone, trainable=bool(options.fine_tuning)) if options.backbone else None
    try:
        building = _Building(inputs, features, backbone, sample)
        hidden = building.for_pixels(options) if tasks[0].per_pixel else building.for_records(options)
        heads = {task.field: task.head(_body(hidden, task, options)) for task in tasks}
        outputs = heads if len(tasks) > 1 else heads[tasks[0].field]
        scale_in_float32(model := keras.Model(inputs, outputs, name="pipe"))
        encoders = {name: keras.Model(inputs[name], vector) for name, vector in building.vectors.items()}
        return Network(model, backbone, encoders, keras.Model(inputs | building.vectors, outputs) if encoders else None)
    except Mistake:
        raise
    except Exception as error:
        cause = re.sub(r"\x1b\[\d+m", "", describe_failure(error, whole=True))
        raise Mistake("model-error", f"the model cannot be built: {cause}") from None


def named_outputs(outputs: Any, tasks: Sequence[Task]) -> dict[str, Tensor]:
    return dict(outputs) if len(tasks) > 1 else {tasks[0].field: outputs}


def input_names(features: Mapping[str, Field]) -> list[str]:
    """A field's own name, unless Keras refuses it, as it does km/h, or may give it to a layer, as it does dropout."""
    taken = {name.lower() for name in dir(layers)} | _OPERATIONS
    return [
        f"field_{number}" if "/" in name or re.sub(r"_\d+$|_", "", name) in taken | {"", "field"} else name
        for number, name in enumerate(features)
    ]


class _Building:
    def __init__(
        self, inputs: dict[str, Tensor], features: Mapping[str, Field], backbone: Backbone | None, sample: Sampler
    ) -> None:
        self._inputs, self._backbone, self._sample = inputs, backbone, sample
        self._images = {name: about for name, about in features.items() if about.is_image}
        self._others = {name: about for name, about in features.items() if name not in self._images}
        # What the backbone gives for each image.
        self.vectors: dict[str, Tensor] = {}

    def _pictures(self, options: Model) -> list[Tensor]:
        scales_itself = isinstance(options, Application) or (isinstance(options, Layers) and options.rescales)
        return [as_picture(self._inputs[name], about, scale=not scales_itself) for name, about in self._images.items()]

    def for_records(self, options: Model) -> Any:
        if isinstance(options, Python):
            return _from_function(options, self._inputs)
        table = table_parts(self._inputs, self._others)
        if isinstance(options, Pretrained) and (backbone := self._backbone):
            self.vectors = {name: backbone.features(self._inputs[name], it) for name, it in self._images.items()}
            # With one scale for every network's features, one learning rate suits them all.
            vectors = [layers.LayerNormalization(center=False, scale=False)(it) for it in self.vectors.values()]
            return joined([layers.Dropout(options.dropout)(joined(vectors)), *table])
        pictures = self._pictures(options)
        if isinstance(options, Layers):
            if not pictures:
                return _stacked(options, joined(table))
            stacked = _stacked(options, joined(pictures))
            return joined([flat(stacked), *table]) if table else stacked
        if isinstance(options, Application):
            return layers.Dropout(options.dropout)(joined([*application(options, pictures), *table]))
        if isinstance(options, Cnn):
            hidden = joined([*(convolved(options, picture) for picture in pictures), *table])
            for units in options.units:
                hidden = layers.Dense(units, "relu")(hidden)
            return layers.Dropout(options.dropout)(hidden)
        parts = [*map(flat, pictures), *table]
        return self._dense(options, parts) if isinstance(options, Mlp) else joined(parts)

    def _dense(self, options: Mlp, parts: list[Tensor]) -> Tensor:
        numbers = [name for name, about in self._others.items() if about.classes is None and not about.shape]
        if options.bins and numbers:
            parts += along_quantiles(self._inputs, self._sample(numbers), options.bins)
        hidden = joined(parts)
        for units in options.units:
            hidden = layers.Dense(units, options.activation)(hidden)
            hidden = layers.Dropout(options.dropout)(hidden) if options.dropout else hidden
        return hidden

    def for_pixels(self, options: Model) -> Any:
        if isinstance(options, Python):
            return _from_function(options, self._inputs)
        if self._others:
            raise Mistake("model-mismatch", f"a mask is learnt from images alone, and '{min(self._others)}' is none")
        if isinstance(options, Layers):
            return _stacked(options, joined(self._pictures(options)))
        filters = (options if isinstance(options, Unet) else Unet(type="unet")).filters
        if (backbone := self._backbone) is None:
            return way_up(way_down(joined(self._pictures(options)), filters), filters)
        if backbone.pyramid is None:
            hint = "Name a convolutional one, such as hf://timm/resnet18.a1_in1k."
            raise Mistake("model-mismatch", f"'{options.backbone}' has no features at several sizes for a U-Net", hint)
        # A network that could not be loaded again fails here, and not after its training.
        keras.models.clone_model(backbone.pyramid)
        scaled = [backbone.scaled(self._inputs[name], about) for name, about in self._images.items()]
        levels = [joined(list(level)) for level in zip(*map(backbone.pyramid, scaled), strict=True)]
        return way_up([*way_down(joined(scaled), filters[:1]), *levels], filters, times=1)


def _from_function(options: Python, inputs: dict[str, Tensor]) -> Any:
    """A tensor, or one for each target."""
    built = load_function(options.function, options.folder)(dict(inputs), **options.args)
    if isinstance(built, keras.Model):
        # An unbuilt Sequential takes its input in the type of its first layer.
        scale_in_float32(built)
        is_graph = built.built and not isinstance(built, keras.Sequential)
        takes_dict = is_graph and isinstance(getattr(built, "input", {}), dict)
        built = built(inputs if takes_dict or len(inputs) > 1 else next(iter(inputs.values())))
    return built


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


def _body(hidden: Any, task: Task, options: Model) -> Body:
    tensor = hidden.get(task.field) if isinstance(hidden, dict) else hidden
    if not isinstance(tensor, keras.KerasTensor):
        wanted = "a Keras tensor or model, or a dict with a tensor for each target"
        raise Mistake("model-error", f"the function should return {wanted}, not {type(hidden).__name__}")
    arguments = {}
    if isinstance(options, Linear) and options.l2:
        arguments["kernel_regularizer"] = keras.regularizers.L2(options.l2)
    if isinstance(options, Pretrained):
        # A few hundred photos cannot train away the noise of a random start.
        arguments["kernel_initializer"] = "zeros"
    activation = _last_activation(tensor) if isinstance(options, Layers | Python) else None
    return Body(tensor, functools.partial(flat, tensor), activation, arguments)


def _last_activation(tensor: Tensor) -> str:
    layer = tensor._keras_history.operation
    while isinstance(layer, keras.Model):
        layer = layer.layers[-1]
    return (
        "softmax" if isinstance(layer, layers.Softmax) else getattr(getattr(layer, "activation", None), "__name__", "")
    )
