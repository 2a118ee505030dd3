"""Builds the Keras model: one input per feature, a body, and an output layer for each target."""

from __future__ import annotations

import contextlib
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import keras
from keras import layers

from pipeline_cli.compiler.spec.models import Model, registered_models
from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.fields import Field
from pipeline_cli.core.frameworks import Tensor
from pipeline_cli.learning.learners.keras.models.bodies import backbone_network, build_body
from pipeline_cli.learning.learners.keras.models.heads import Body, registered_heads
from pipeline_cli.learning.learners.keras.models.networks import Feature, Inputs, Sampler, networks
from pipeline_cli.learning.learners.keras.models.options import Linear, Pretrained
from pipeline_cli.learning.learners.keras.models.pretrained import Backbone, Encoder
from pipeline_cli.learning.learners.keras.models.scaling_layers import scale_in_float32
from pipeline_cli.learning.tasks.base import Task
from pipeline_cli.steps.computed.user_code import describe_failure

# The inputs' keys are always the fields' names, and are what Keras goes by.
warnings.filterwarnings("ignore", "When providing `inputs` as a dict")
# A recurrent layer does use the mask of a text's padding, and only fails to pass it on.
warnings.filterwarnings(
    "ignore", r"Layer .* \(of type (LSTM|GRU|SimpleRNN|Bidirectional)\) was passed an input with a mask"
)

# Names that Keras gives to operations in a model.
_OPERATIONS = set(
    "cast stack onehot mean expanddims functional repeat getitem backbone where notequal mod max sum squeeze "
    "zeroslike divide pad".split()
)


@dataclass(frozen=True)
class Network:
    """A Keras model that has been built, with the parts of it that training needs apart."""

    model: keras.Model
    backbone: Backbone | None = None
    # Where a backbone gives one vector for each of some features: what does so while it is frozen, by feature, and
    # the rest of the model, which takes those vectors in place of the features.
    encoders: Mapping[str, Encoder] = field(default_factory=dict)
    rest: keras.Model | None = None


def default_model(features: Mapping[str, Field], tasks: Sequence[Task]) -> Model:
    """The model for a spec that names none."""
    chosen = next(filter(None, (network.default_model(features.values(), tasks) for network in networks())), "mlp")
    return registered_models.by_name[chosen](type=chosen)


@contextlib.contextmanager
def computing_in(precision: str) -> Iterator[None]:
    before = keras.config.dtype_policy()
    keras.config.set_dtype_policy(precision)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(before)


def build_network(options: Model, features: Mapping[str, Field], tasks: Sequence[Task], sample: Sampler) -> Network:
    """The model gives a tensor, or for several targets a dict of them. Raises SpecError."""
    given, hint = {}, None
    for (name, field_spec), safe_name in zip(features.items(), _input_names(features), strict=True):
        shape = field_spec.shape
        if length_hint := next((it.one_length_hint for it in networks() if it.takes(field_spec)), None):
            if options.any_length:
                shape = (None,)
            elif not field_spec.is_static:
                hint = length_hint
        given[name] = keras.Input(shape, dtype=field_spec.dtype, name=safe_name)
    units = {name for task in tasks for name in task.unit_fields}
    inputs = Inputs(
        [Feature(name, given[name], features[name]) for name in features if name not in units], tasks, sample
    )
    if options.backbone:
        inputs.backbone = backbone_network(inputs).load_backbone(options.backbone, trainable=bool(options.fine_tuning))
    try:
        hidden = build_body(options, inputs)
        heads = {task.field: _head(hidden, task, options, inputs.levels.get(task.field), given) for task in tasks}
        outputs = heads if len(tasks) > 1 else heads[tasks[0].field]
        model = keras.Model(given, outputs, name="pipe")
        if hint:
            _refuse_flattening(model)
        scale_in_float32(model)
        if not (inputs.backbone and inputs.encoded):
            return Network(model, inputs.backbone)
        encoders = {
            name: inputs.backbone.frozen(keras.Model(given[name], vector), features[name])
            for name, vector in inputs.encoded.items()
        }
        return Network(model, inputs.backbone, encoders, keras.Model(inputs.encoded | inputs.beside, outputs))
    except SpecError as spec_error:
        if spec_error.code == "model-error" and not spec_error.hint:
            raise SpecError(spec_error.code, spec_error.message, hint, spec_error.at) from None
        raise
    except Exception as error:
        cause = re.sub(r"\x1b\[\d+m", "", describe_failure(error, whole=True))
        raise SpecError("model-error", f"the model cannot be built: {cause}", hint) from None


def _refuse_flattening(model: keras.Model) -> None:
    """Raises SpecError if it flattens a dimension that varies. The output layer would get the mean of all values."""
    if any(isinstance(layer, layers.Flatten) and layer.output.shape[-1] is None for layer in model.layers):
        raise SpecError("model-error", "Flatten needs inputs of one size")


def named_outputs(outputs: Any, tasks: Sequence[Task]) -> dict[str, Tensor]:
    return dict(outputs) if len(tasks) > 1 else {tasks[0].field: outputs}


def _input_names(features: Mapping[str, Field]) -> list[str]:
    """A field's own name, unless Keras refuses it, as it does km/h, or may give it to a layer, as it does dropout."""
    taken = {name.lower() for name in dir(layers)} | _OPERATIONS
    return [
        f"field_{number}" if "/" in name or re.sub(r"_\d+$|_", "", name) in taken | {"", "field"} else name
        for number, name in enumerate(features)
    ]


def _head(hidden: Any, task: Task, options: Model, level: Tensor | None, given: Mapping[str, Tensor]) -> Tensor:
    tensor = hidden.get(task.field) if isinstance(hidden, dict) else hidden
    if not isinstance(tensor, keras.KerasTensor):
        wanted = "a Keras tensor or model, or a dict with a tensor for each target"
        raise SpecError("model-error", f"the function should return {wanted}, not {type(hidden).__name__}")
    arguments = {}
    if isinstance(options, Linear) and options.l2:
        arguments["kernel_regularizer"] = keras.regularizers.L2(options.l2)
    if isinstance(options, Pretrained) or level is not None or task.unit_fields:
        # A few hundred records cannot train away the noise of a random start.
        arguments["kernel_initializer"] = "zeros"
    activation = _last_activation(tensor) if options.is_custom else None
    body = Body(tensor, activation, arguments, level, [given[name] for name in task.unit_fields])
    return registered_heads.by_name[task.output_kind].build(task, body)


def _last_activation(tensor: Tensor) -> str:
    layer = tensor._keras_history.operation
    while isinstance(layer, keras.Model):
        layer = layer.layers[-1]
    return (
        "softmax" if isinstance(layer, layers.Softmax) else getattr(getattr(layer, "activation", None), "__name__", "")
    )
