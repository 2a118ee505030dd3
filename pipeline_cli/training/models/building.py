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
from pipeline_cli.schema import Field, Kind
from pipeline_cli.spec.training import Application, Cnn, Layers, Linear, Mlp, Model, Pretrained, Python, Unet
from pipeline_cli.tasks.base import Body, Task, as_float32
from pipeline_cli.training.models.images import application, convolved
from pipeline_cli.training.models.parts import as_picture, flat, joined
from pipeline_cli.training.models.pretrained import Backbone, ImageBackbone, load_backbone, load_text_backbone
from pipeline_cli.training.models.scaling_layers import scale_in_float32
from pipeline_cli.training.models.sequences import (
    about_mean,
    as_channels,
    autoregression,
    convolved_in_time,
    heard,
    read_in_order,
)
from pipeline_cli.training.models.tables import along_quantiles, table_parts
from pipeline_cli.training.models.texts import bag_of_tokens, embedded
from pipeline_cli.training.models.unet import way_down, way_up
from pipeline_cli.transforms.computed.user_code import describe_failure, load_function

# The inputs' keys are always the fields' names, and are what Keras goes by.
warnings.filterwarnings("ignore", "When providing `inputs` as a dict")

_OPERATIONS = {
    "cast",
    "stack",
    "onehot",
    "mean",
    "expanddims",
    "functional",
    "repeat",
    "getitem",
    "backbone",
    "where",
    "notequal",
    "mod",
    "max",
    "sum",
    "squeeze",
    "zeroslike",
    "divide",
    "pad",
}
# Gives a sample from train of each of some features or targets, in batches.
Sampler = Callable[[Sequence[str]], Mapping[str, list[np.ndarray]]]


@dataclass(frozen=True)
class Network:
    model: keras.Model
    backbone: Backbone | None = None
    # Where a backbone gives one vector for each image or text: what does so, and the rest, which takes that for it.
    encoders: Mapping[str, keras.Model] = field(default_factory=dict)
    rest: keras.Model | None = None


def default_model(features: Mapping[str, Field], tasks: Sequence[Task]) -> Model:
    if any(task.per_pixel for task in tasks):
        return Unet(type="unet")
    return (
        Cnn(type="cnn") if any(it.is_image or it.kind == "spectrogram" for it in features.values()) else Mlp(type="mlp")
    )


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
    is_free = options.any_length
    inputs = {
        name: keras.Input((None,) if is_free and about.kind == "tokens" else about.shape, dtype=about.dtype, name=safe)
        for (name, about), safe in zip(features.items(), input_names(features), strict=True)
    }
    load = load_backbone if any(about.is_image for about in features.values()) else load_text_backbone
    backbone = load(options.backbone, trainable=bool(options.fine_tuning)) if options.backbone else None
    try:
        building = _Building(inputs, features, backbone, sample, tasks)
        hidden = building.for_pixels(options) if tasks[0].per_pixel else building.for_records(options)
        heads = {task.field: task.head(_body(hidden, task, options, building.levels.get(task.field))) for task in tasks}
        outputs = heads if len(tasks) > 1 else heads[tasks[0].field]
        scale_in_float32(model := keras.Model(inputs, outputs, name="pipe"))
        encoders = {name: keras.Model(inputs[name], vector) for name, vector in building.vectors.items()}
        rest = keras.Model(building.vectors | building.beside, outputs) if encoders else None
        return Network(model, backbone, encoders, rest)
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
        self,
        inputs: dict[str, Tensor],
        features: Mapping[str, Field],
        backbone: Backbone | None,
        sample: Sampler,
        tasks: Sequence[Task],
    ) -> None:
        self._inputs, self._backbone, self._sample = inputs, backbone, sample
        self._amounts = {task.field: task.goal for task in tasks if not task.has_classes}
        self._images = {name: about for name, about in features.items() if about.is_image}
        self._others = {name: about for name, about in features.items() if name not in self._images}
        # What the backbone gives for each image or text, and the other features as they join it.
        self.vectors: dict[str, Tensor] = {}
        self.beside: dict[str, Tensor] = {}
        # By target, what its forecast starts from.
        self.levels: dict[str, Tensor] = {}

    def _pictures(self, options: Model) -> list[Tensor]:
        scales_itself = isinstance(options, Application) or (isinstance(options, Layers) and options.rescales)
        return [as_picture(self._inputs[name], about, scale=not scales_itself) for name, about in self._images.items()]

    def _taken(self, kind: Kind) -> dict[str, Field]:
        """Those of a kind, which are then no part of the table."""
        return {name: self._others.pop(name) for name, about in list(self._others.items()) if about.kind == kind}

    def _taken_windows(self) -> list[Tensor]:
        """The longest ones, as one tensor. Shorter ones hold what is known of the horizon."""
        size = max((about.sizes[0] for about in self._others.values() if about.over_rows), default=0)
        names = [name for name, about in self._others.items() if about.over_rows and about.sizes[0] == size]
        return [as_channels(self._inputs, {name: self._others.pop(name) for name in names})] if names else []

    def _table(self) -> list[Tensor]:
        """Whatever no other part has taken."""
        texts = self._taken("tokens")
        samples = self._sample(list(texts)) if texts else {}
        bags = [bag_of_tokens(self._inputs[name], about, samples[name]) for name, about in texts.items()]
        return [*table_parts(self._inputs, self._others), *bags]

    def _from_levels(self) -> list[Tensor]:
        """A target whose own past is a feature is learnt as what a linear forecast from that leaves over."""
        parts = []
        for target, goal in self._amounts.items():
            about = self._others.get(name := target.removesuffix("_next"))
            if about and name != target and about.over_rows and about.classes is None and len(about.sizes) == 1:
                windows, targets = map(np.concatenate, self._sample([name, target]).values())
                standard = (targets.reshape(len(targets), -1) - goal.mean) / goal.deviation
                is_finite = np.isfinite(windows).all(1)
                self.levels[target] = autoregression(
                    window := as_float32(self._inputs[name]), windows[is_finite], standard[is_finite]
                )
                parts += about_mean(window)
                del self._others[name]
        return parts

    def for_records(self, options: Model) -> Any:
        if isinstance(options, Python):
            return _from_function(options, self._inputs)
        if isinstance(options, Pretrained) and (backbone := self._backbone):
            encoded = self._images or self._taken("tokens")
            # A model that starts from the middle of this one must share none of its inputs, or Keras cannot save it.
            self.beside = {name: layers.Identity(dtype="float32")(self._inputs[name]) for name in self._others}
            self._inputs = self._inputs | self.beside
            table = self._table()
            self.vectors = {name: backbone.features(self._inputs[name], it) for name, it in encoded.items()}
            # With one scale for every network's features, one learning rate suits them all.
            vectors = [layers.LayerNormalization(center=False, scale=False)(it) for it in self.vectors.values()]
            return joined([layers.Dropout(options.dropout)(joined(vectors)), *table])
        if isinstance(options, Layers):
            return self._through_layers(options)
        if isinstance(options, Cnn):
            return self._through_convolutions(options)
        table, pictures = [*self._from_levels(), *self._table()], self._pictures(options)
        if isinstance(options, Application):
            return layers.Dropout(options.dropout)(joined([*application(options, pictures), *table]))
        parts = [*map(flat, pictures), *table]
        return self._dense(options, parts) if isinstance(options, Mlp) else joined(parts)

    def _through_layers(self, options: Layers) -> Tensor:
        """They take images, or else the first kind of sequence that there is, or else the table."""
        embeddings = {number: it["Embedding"] for number, it in enumerate(options.layers) if "Embedding" in it}
        ids = max((about.vocabulary or 0 for about in self._others.values()), default=0)
        for number, given in embeddings.items():
            if isinstance(given, dict) and isinstance(size := given.get("input_dim", 0), int) and size < ids:
                message, hint = f"the text has {ids:,} ids", f"Give it `input_dim: {ids}`, or leave the layer out."
                raise Mistake("model-mismatch", message, hint, ("layers", number))
        own = [] if self._images else self._sequences(embeds=not embeddings)
        table = self._table()
        if not (own := own or self._pictures(options)):
            return _stacked(options, joined(table))
        stacked = _stacked(options, joined(own))
        return joined([flat(stacked), *table]) if table else stacked

    def _sequences(self, *, embeds: bool) -> list[Tensor]:
        if sounds := self._taken("spectrogram"):
            return [self._inputs[name] for name in sounds]
        if sounds := self._taken("audio"):
            return [keras.ops.expand_dims(self._inputs[name], -1) for name in sounds]
        if texts := self._taken("tokens"):
            parts = [embedded(self._inputs[name], it) if embeds else self._inputs[name] for name, it in texts.items()]
            return [layers.Concatenate(1)(parts)] if parts[1:] else parts
        return self._taken_windows()

    def _through_convolutions(self, options: Cnn) -> Tensor:
        parts = [heard(options, self._inputs[name], about) for name, about in self._taken("spectrogram").items()]
        if not self._images:
            parts += [read_in_order(options, self._inputs[name], it) for name, it in self._taken("tokens").items()]
            parts += [flat(convolved_in_time(options, rows)) for rows in self._taken_windows()]
        table = self._table()
        hidden = joined([*(convolved(options, picture) for picture in self._pictures(options)), *parts, *table])
        for units in options.units:
            hidden = layers.Dense(units, "relu")(hidden)
        return layers.Dropout(options.dropout)(hidden)

    def _dense(self, options: Mlp, parts: list[Tensor]) -> Tensor:
        numbers = [name for name, about in self._others.items() if about.classes is None and not about.shape]
        if options.bins and numbers:
            samples = {name: np.concatenate(batches) for name, batches in self._sample(numbers).items()}
            parts += along_quantiles(self._inputs, samples, options.bins)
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
        if not isinstance(backbone := self._backbone, ImageBackbone):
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


def _body(hidden: Any, task: Task, options: Model, level: Tensor | None) -> Body:
    tensor = hidden.get(task.field) if isinstance(hidden, dict) else hidden
    if not isinstance(tensor, keras.KerasTensor):
        wanted = "a Keras tensor or model, or a dict with a tensor for each target"
        raise Mistake("model-error", f"the function should return {wanted}, not {type(hidden).__name__}")
    arguments = {}
    if isinstance(options, Linear) and options.l2:
        arguments["kernel_regularizer"] = keras.regularizers.L2(options.l2)
    if isinstance(options, Pretrained) or level is not None:
        # A few hundred records cannot train away the noise of a random start.
        arguments["kernel_initializer"] = "zeros"
    activation = _last_activation(tensor) if isinstance(options, Layers | Python) else None
    return Body(tensor, functools.partial(flat, tensor), activation, arguments, level)


def _last_activation(tensor: Tensor) -> str:
    layer = tensor._keras_history.operation
    while isinstance(layer, keras.Model):
        layer = layer.layers[-1]
    return (
        "softmax" if isinstance(layer, layers.Softmax) else getattr(getattr(layer, "activation", None), "__name__", "")
    )
