"""A model up to its output layers: each kind of feature goes through the part that suits it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
import numpy as np
from keras import layers

from pipeline_cli.compiler.spec.models import Application, Cnn, Layers, Mlp, Model, Pretrained, Python, Unet
from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.fields import Field, Kind
from pipeline_cli.core.frameworks import Tensor
from pipeline_cli.core.variables import with_values
from pipeline_cli.learning.learners.keras.models.parts import as_picture, flat, joined
from pipeline_cli.learning.learners.keras.models.pretrained import Backbone, ImageBackbone
from pipeline_cli.learning.learners.keras.models.scaling_layers import scale_in_float32
from pipeline_cli.learning.learners.keras.models.sequences import (
    as_channels,
    autoregression,
    centred_with_mean,
    convolved_in_time,
    convolved_spectrogram,
    convolved_tokens,
)
from pipeline_cli.learning.learners.keras.models.tables import along_quantiles, table_parts
from pipeline_cli.learning.tasks.base import Task, as_float32
from pipeline_cli.modalities.image.networks.classifiers import application, convolved
from pipeline_cli.modalities.image.networks.unet import unet_decoder, unet_encoder
from pipeline_cli.modalities.text.networks import bag_of_tokens, embedded
from pipeline_cli.steps.computed.user_code import describe_failure, load_function

# Gives a sample from train of each of some features or targets, in batches.
Sampler = Callable[[Sequence[str]], Mapping[str, list[np.ndarray]]]


class BodyBuilder:
    def __init__(
        self,
        inputs: dict[str, Tensor],
        features: Mapping[str, Field],
        backbone: Backbone | None,
        sample: Sampler,
        tasks: Sequence[Task],
    ) -> None:
        self._inputs, self._backbone, self._sample = inputs, backbone, sample
        self._amounts = {task.field: task.target for task in tasks if not task.has_classes}
        self._images = {name: field for name, field in features.items() if field.is_image}
        self._others = {name: field for name, field in features.items() if name not in self._images}
        # What the backbone gives for each image or text, and the other features as they join it.
        self.vectors: dict[str, Tensor] = {}
        self.beside: dict[str, Tensor] = {}
        # By target, what its forecast starts from.
        self.levels: dict[str, Tensor] = {}

    def _pictures(self, options: Model) -> list[Tensor]:
        scales_itself = isinstance(options, Application) or (isinstance(options, Layers) and options.rescales)
        return [as_picture(self._inputs[name], field, scale=not scales_itself) for name, field in self._images.items()]

    def _taken(self, kind: Kind) -> dict[str, Field]:
        """Those of a kind, which are then no part of the table."""
        return {name: self._others.pop(name) for name, field in list(self._others.items()) if field.kind == kind}

    def _taken_windows(self) -> list[Tensor]:
        """The longest ones, as one tensor. Shorter ones hold what is known of the horizon."""
        size = max((field.sizes[0] for field in self._others.values() if field.over_rows), default=0)
        names = [name for name, field in self._others.items() if field.over_rows and field.sizes[0] == size]
        return [as_channels(self._inputs, {name: self._others.pop(name) for name in names})] if names else []

    def _table(self) -> list[Tensor]:
        """Whatever no other part has taken."""
        texts = self._taken("tokens")
        samples = self._sample(list(texts)) if texts else {}
        bags = [bag_of_tokens(self._inputs[name], field, samples[name]) for name, field in texts.items()]
        return [*table_parts(self._inputs, self._others), *bags]

    def _from_levels(self) -> list[Tensor]:
        """A target whose own past is a feature is learnt as what a linear forecast from that leaves over."""
        parts = []
        for target, learnt_target in self._amounts.items():
            name = target.removesuffix("_next")
            field = self._others.get(name)
            if field and name != target and field.over_rows and field.classes is None and len(field.sizes) == 1:
                windows, targets = map(np.concatenate, self._sample([name, target]).values())
                standard = (targets.reshape(len(targets), -1) - learnt_target.mean) / learnt_target.deviation
                is_finite = np.isfinite(windows).all(1)
                window = as_float32(self._inputs[name])
                self.levels[target] = autoregression(window, windows[is_finite], standard[is_finite])
                parts += centred_with_mean(window)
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
        ids = max((field.vocabulary or 0 for field in self._others.values()), default=0)
        for number, given in embeddings.items():
            if isinstance(given, dict) and isinstance(size := given.get("input_dim", 0), int) and size < ids:
                message, hint = f"the text has {ids:,} ids", f"Give it `input_dim: {ids}`, or leave the layer out."
                raise SpecError("model-mismatch", message, hint, ("layers", number))
        own = [] if self._images else self._sequences(embeds=not embeddings)
        table = self._table()
        own = own or self._pictures(options)
        if not own:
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
            return [layers.Concatenate(1)(parts)] if len(parts) > 1 else parts
        return self._taken_windows()

    def _through_convolutions(self, options: Cnn) -> Tensor:
        parts = [
            convolved_spectrogram(options, self._inputs[name], field)
            for name, field in self._taken("spectrogram").items()
        ]
        if not self._images:
            parts += [convolved_tokens(options, self._inputs[name], it) for name, it in self._taken("tokens").items()]
            parts += [flat(convolved_in_time(options, rows)) for rows in self._taken_windows()]
        table = self._table()
        hidden = joined([*(convolved(options, picture) for picture in self._pictures(options)), *parts, *table])
        for units in options.units:
            hidden = layers.Dense(units, "relu")(hidden)
        return layers.Dropout(options.dropout)(hidden)

    def _dense(self, options: Mlp, parts: list[Tensor]) -> Tensor:
        numbers = [name for name, field in self._others.items() if field.classes is None and not field.shape]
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
            raise SpecError("model-mismatch", f"a mask is learnt from images alone, and '{min(self._others)}' is none")
        if isinstance(options, Layers):
            return _stacked(options, joined(self._pictures(options)))
        filters = (options if isinstance(options, Unet) else Unet(type="unet")).filters
        if not isinstance(backbone := self._backbone, ImageBackbone):
            return unet_decoder(unet_encoder(joined(self._pictures(options)), filters), filters)
        if backbone.pyramid is None:
            hint = "Name a convolutional one, such as hf://timm/resnet18.a1_in1k."
            raise SpecError(
                "model-mismatch", f"'{options.backbone}' has no features at several sizes for a U-Net", hint
            )
        # A network that could not be loaded again fails here, and not after its training.
        keras.models.clone_model(backbone.pyramid)
        scaled = [backbone.scaled(self._inputs[name], field) for name, field in self._images.items()]
        levels = [joined(list(level)) for level in zip(*map(backbone.pyramid, scaled), strict=True)]
        return unet_decoder([*unet_encoder(joined(scaled), filters[:1]), *levels], filters, times=1)


def _from_function(options: Python, inputs: dict[str, Tensor]) -> Any:
    """A tensor, or one for each target."""
    built = load_function(options.function, options.folder)(dict(inputs), **with_values(options.args))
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
            raise SpecError(
                "model-error", f"{name} failed: {describe_failure(error, whole=True)}", at=("layers", number)
            ) from None
    return hidden
