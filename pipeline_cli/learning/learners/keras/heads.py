"""The output layer, or head, that a Keras model gets for each task."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from keras import layers

from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.frameworks import Tensor
from pipeline_cli.core.registry import ExtensionPoint
from pipeline_cli.learning.learners.keras.models.parts import as_float32, flat
from pipeline_cli.learning.tasks.base import Task


@dataclass(frozen=True)
class Body:
    """The last tensor of a model, before its output layer."""

    tensor: Tensor
    # For a model of the user's, whose last layer may be the output already: that layer's activation.
    own_activation: str | None = None
    # More arguments for a dense output layer.
    arguments: Mapping[str, Any] = field(default_factory=dict)
    # For a forecast, the standardised value to which it adds.
    level: Tensor | None = None

    def dense(self, width: int, activation: str | None) -> Tensor:
        # The output stays float32 under mixed precision.
        return layers.Dense(width, activation, **self.arguments, dtype="float32")(flat(self.tensor))


@dataclass(frozen=True)
class Head:
    """Makes the float32 output of the tasks that have this `output_kind`. It raises SpecError for an unfit body."""

    output_kind: str
    build: Callable[[Task, Body], Tensor]


registered_heads = ExtensionPoint[Head]("heads", lambda head: head.output_kind)


def head_for(task: Task, body: Body) -> Tensor:
    return registered_heads.by_name[task.output_kind].build(task, body)


def _one_class(task: Task, body: Body) -> Tensor:
    if body.own_activation != "softmax":
        return as_float32(body.dense(len(task.target.classes), "softmax"))
    if body.tensor.shape[1:] != task.output_shape:
        found, wanted = body.tensor.shape[-1], len(task.target.classes)
        raise SpecError("model-error", f"the last layer gives {found} probabilities, but there are {wanted} classes")
    return as_float32(body.tensor)


def _tags(task: Task, body: Body) -> Tensor:
    if body.own_activation == "softmax":
        raise SpecError("model-error", "a softmax gives one class, but a record may have several tags")
    is_output = body.own_activation == "sigmoid" and body.tensor.shape[1:] == task.output_shape
    return as_float32(body.tensor if is_output else body.dense(len(task.target.classes), "sigmoid"))


def _amounts(task: Task, body: Body) -> Tensor:
    if body.own_activation == "softmax":
        message = f"the last layer gives {body.tensor.shape[-1]} probabilities, but '{task.field}' has no classes"
        raise SpecError("model-error", message)
    is_output = body.own_activation is not None and body.tensor.shape[1:] == task.output_shape
    standard = body.tensor if is_output else body.dense(task.output_shape[0], None)
    if body.level is not None:
        standard = layers.Add(dtype="float32")([standard, body.level])
    return layers.Rescaling(task.target.deviation, task.target.mean, dtype="float32")(standard)


HEADS = (Head("one class", _one_class), Head("tags", _tags), Head("amounts", _amounts))
