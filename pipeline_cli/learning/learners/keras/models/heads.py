"""The hook by which a task's kind of output gets its output layer, or head, in a Keras model."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from keras import layers

from pipeline_cli.core.frameworks import Tensor
from pipeline_cli.core.registry import ExtensionPoint
from pipeline_cli.learning.learners.keras.models.parts import flat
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
    # The inputs for the task's `unit_fields`.
    units: Sequence[Tensor] = ()

    def dense(self, width: int, activation: str | None) -> Tensor:
        # The output stays float32 under mixed precision.
        return layers.Dense(width, activation, **self.arguments, dtype="float32")(flat(self.tensor))


@dataclass(frozen=True)
class Head:
    """Makes the float32 output of the tasks that have this `output_kind`. It raises SpecError for an unfit body."""

    output_kind: str
    build: Callable[[Task, Body], Tensor]


registered_heads = ExtensionPoint[Head]("heads", lambda head: head.output_kind)
