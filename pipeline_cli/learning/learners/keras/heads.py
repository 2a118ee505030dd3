"""The output layer, or head, that a Keras model gets for each task."""

from __future__ import annotations

from keras import layers

from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.frameworks import Tensor
from pipeline_cli.learning.learners.keras.models.heads import Body, Head
from pipeline_cli.learning.learners.keras.models.parts import as_float32
from pipeline_cli.learning.tasks.base import Task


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
    amounts = _signed_amounts(task, body)
    return layers.Activation("relu", dtype="float32")(amounts) if task.target.never_negative else amounts


def _signed_amounts(task: Task, body: Body) -> Tensor:
    if body.own_activation == "softmax":
        message = f"the last layer gives {body.tensor.shape[-1]} probabilities, but '{task.field}' has no classes"
        raise SpecError("model-error", message)
    is_output = body.own_activation is not None and body.tensor.shape[1:] == task.output_shape
    standard = body.tensor if is_output else body.dense(task.output_shape[0], None)
    if body.units:
        level, scale = body.units
        scaled = layers.Multiply(dtype="float32")([standard, layers.Reshape((1,), dtype="float32")(scale)])
        return layers.Add(dtype="float32")([scaled, level])
    if body.level is not None:
        standard = layers.Add(dtype="float32")([standard, body.level])
    return layers.Rescaling(task.target.deviation, task.target.mean, dtype="float32")(standard)


HEADS = (Head("one class", _one_class), Head("tags", _tags), Head("amounts", _amounts))
