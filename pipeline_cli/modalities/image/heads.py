"""The output layer that a Keras model gets for a mask."""

from __future__ import annotations

import numpy as np
from keras import layers

from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.frameworks import Tensor
from pipeline_cli.learning.learners.keras.models.heads import Body, Head
from pipeline_cli.learning.learners.keras.models.parts import as_float32
from pipeline_cli.learning.tasks.base import Task


def _mask(task: Task, body: Body) -> Tensor:
    tensor, classes = body.tensor, len(task.target.classes)
    if len(tensor.shape) != 4 or (body.own_activation == "softmax" and tensor.shape[-1] != classes):
        message = f"the model gives {list(tensor.shape[1:])}, but a mask needs [height, width, {classes}]"
        raise SpecError("model-error", message)
    if body.own_activation == "softmax":
        return as_float32(tensor)
    layer = layers.Conv2D(classes, 1, activation="softmax", dtype="float32")
    output = layer(tensor)
    # An ignored class that lies among the others has an output, which must not win.
    layer.bias.assign(np.where(np.arange(classes) == task.options.ignore_class, -30, 0))
    return output


HEADS = (Head("mask", _mask),)
