"""Builds each type of model up to its output layers, from what the networks make of its features.

Each layer draws its seed as it is made, so the order of making them decides a run's first weights and its dropout.
"""

from __future__ import annotations

import functools
from typing import Any

import keras
import numpy as np
from keras import layers

from pipeline_cli.compiler.spec.models import Model
from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.frameworks import Tensor
from pipeline_cli.core.variables import with_values
from pipeline_cli.learning.learners.keras.models.networks import FeatureNetwork, Inputs, networks
from pipeline_cli.learning.learners.keras.models.options import Cnn, Layers, Linear, Mlp, Pretrained, Python
from pipeline_cli.learning.learners.keras.models.parts import flat, joined
from pipeline_cli.learning.learners.keras.models.scaling_layers import scale_in_float32
from pipeline_cli.learning.learners.keras.models.tables import along_quantiles, table_parts
from pipeline_cli.steps.computed.user_code import describe_failure, load_function


def build_body(options: Model, inputs: Inputs) -> Any:
    """The tensor that the output layers take, or from a user's function perhaps one for each target."""
    for network in networks():
        if (body := network.whole_body(inputs, options)) is not None:
            return body
    return _body(options, inputs)


def backbone_network(inputs: Inputs) -> FeatureNetwork:
    """The network whose features go through a pretrained backbone."""
    for network in networks():
        if "pretrained" in network.model_types and inputs.has(network.takes):
            return network
    raise SpecError("model-mismatch", "no feature is of a kind that a pretrained network takes")


def table_vectors(inputs: Inputs, *, with_levels: bool = False) -> list[Tensor]:
    """The vectors of all the features that are left, but for the main ones."""
    first = [part for network in networks() for part in network.for_levels(inputs)] if with_levels else []
    last = [part for network in networks() for part in network.for_table(inputs)]
    plain = [it for it in inputs.left.values() if not (inputs.main and inputs.main.takes(it.field))]
    return [*first, *table_parts(plain), *last]


@functools.singledispatch
def _body(options: Model, inputs: Inputs) -> Any:
    raise SpecError("model-mismatch", f"'{options.type}' cannot be built on these features")


@_body.register
def _dense(options: Linear | Mlp, inputs: Inputs) -> Tensor:
    table = table_vectors(inputs, with_levels=True)
    parts = [*map(flat, inputs.main.for_layers(inputs, []) if inputs.main else []), *table]
    if isinstance(options, Linear):
        return joined(parts)
    numbers = {it.name: it.tensor for it in inputs.take(lambda field: field.classes is None and not field.shape)}
    if options.bins and numbers:
        samples = {name: np.concatenate(batches) for name, batches in inputs.sample(list(numbers)).items()}
        parts += along_quantiles(numbers, samples, options.bins)
    hidden = joined(parts)
    for units in options.units:
        hidden = layers.Dense(units, options.activation)(hidden)
        hidden = layers.Dropout(options.dropout)(hidden) if options.dropout else hidden
    return hidden


@_body.register
def _convolutional(options: Cnn, inputs: Inputs) -> Tensor:
    def convolved(network: FeatureNetwork) -> list[Tensor]:
        return network.for_cnn(inputs, options.filters, options.kernel_size)

    others = [part for network in networks() if not network.is_main for part in convolved(network)]
    table = table_vectors(inputs)
    hidden = joined([*(convolved(inputs.main) if inputs.main else []), *others, *table])
    for units in options.units:
        hidden = layers.Dense(units, "relu")(hidden)
    return layers.Dropout(options.dropout)(hidden)


@_body.register
def _on_backbone(options: Pretrained, inputs: Inputs) -> Tensor:
    assert inputs.backbone is not None
    own = inputs.take(backbone_network(inputs).takes)
    for name, feature in inputs.left.items():
        # A model that starts from the middle of this one must share none of its inputs, or Keras cannot save it.
        inputs.beside[name] = layers.Identity(dtype="float32")(feature.tensor)
        inputs.left[name] = feature._replace(tensor=inputs.beside[name])
    table = table_vectors(inputs)
    inputs.encoded = {name: inputs.backbone.features(tensor, field) for name, tensor, field in own}
    # With one scale for every network's features, one learning rate suits them all.
    vectors = [layers.LayerNormalization(center=False, scale=False)(it) for it in inputs.encoded.values()]
    return joined([layers.Dropout(options.dropout)(joined(vectors)), *table])


@_body.register
def _through_layers(options: Layers, inputs: Inputs) -> Tensor:
    """They take the main features, or else those of the first network that has any, or else the table."""
    if inputs.main:
        table = table_vectors(inputs)
        own = inputs.main.for_layers(inputs, options.layers)
    else:
        own = next(filter(None, (network.for_layers(inputs, options.layers) for network in networks())), [])
        table = table_vectors(inputs)
    stacked = _stacked(options, joined(own or table))
    return joined([flat(stacked), *table]) if own and table else stacked


@_body.register
def _from_function(options: Python, inputs: Inputs) -> Any:
    tensors = {name: feature.tensor for name, feature in inputs.left.items()}
    built = load_function(options.function, options.folder)(dict(tensors), **with_values(options.args))
    if isinstance(built, keras.Model):
        # An unbuilt Sequential takes its input in the type of its first layer.
        scale_in_float32(built)
        is_graph = built.built and not isinstance(built, keras.Sequential)
        takes_dict = is_graph and isinstance(getattr(built, "input", {}), dict)
        built = built(tensors if takes_dict or len(tensors) > 1 else next(iter(tensors.values())))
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
