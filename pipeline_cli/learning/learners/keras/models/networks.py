"""The hook by which a kind of data says how its features enter a Keras model."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from pipeline_cli.compiler.spec.models import Model
from pipeline_cli.core.fields import Field
from pipeline_cli.core.frameworks import Tensor
from pipeline_cli.core.registry import ExtensionPoint
from pipeline_cli.learning.tasks.base import Task

if TYPE_CHECKING:
    from pipeline_cli.learning.learners.keras.models.pretrained import Backbone

# Gives a sample from train of each of some features or targets, in batches.
Sampler = Callable[[Sequence[str]], Mapping[str, list[np.ndarray]]]


class Feature(NamedTuple):
    """One input of a model: its name, its symbolic tensor, and its type and shape."""

    name: str
    tensor: Tensor
    field: Field


class Inputs:
    """The inputs of a model that is being built. Each network takes its own, and what is left is the table."""

    def __init__(self, features: Sequence[Feature], tasks: Sequence[Task], sample: Sampler) -> None:
        self.left = {feature.name: feature for feature in features}
        self.tasks, self.sample = tasks, sample
        self.backbone: Backbone | None = None
        self.main = next((network for network in networks() if network.is_main and self.has(network.takes)), None)
        # By target, a first estimate, to which its output layer adds.
        self.levels: dict[str, Tensor] = {}
        # The vector that the backbone gives for each of its features, and the other features as they join those.
        self.encoded: dict[str, Tensor] = {}
        self.beside: dict[str, Tensor] = {}

    def has(self, is_wanted: Callable[[Field], bool]) -> bool:
        return any(is_wanted(feature.field) for feature in self.left.values())

    def take(self, is_wanted: Callable[[Field], bool]) -> list[Feature]:
        return [self.left.pop(name) for name, feature in list(self.left.items()) if is_wanted(feature.field)]


class FeatureNetwork(ABC):
    """The layers through which one kind of feature enters each type of Keras model.

    Each method takes from `inputs` the features that it uses. One that nobody takes is treated as plain numbers.
    `validate` loads the class, so it imports Keras only inside its methods.
    """

    # What a message calls one such feature, with its article.
    noun: ClassVar[str]
    # The types of model that need more than a table, and can be built on such a feature.
    model_types: ClassVar[tuple[str, ...]] = ()
    # Whether such features are what the model is about wherever it has any. Others then only join their vectors.
    is_main: ClassVar[bool] = False
    # For a kind whose batches are cut to their longest record: how to give a model that cannot take that one length.
    one_length_hint: ClassVar[str | None] = None

    @abstractmethod
    def takes(self, field: Field) -> bool:
        """Whether a feature is of this kind."""

    def default_model(self, features: Collection[Field], tasks: Sequence[Task]) -> str | None:
        """The type of model for a spec that names none, if these features or targets call for one."""
        return None

    def for_layers(self, inputs: Inputs, layers: Sequence[Mapping[str, Any]]) -> list[Tensor]:
        """The features as tensors that the spec's own list of `layers` can start on."""
        return []

    def for_table(self, inputs: Inputs) -> list[Tensor]:
        """Vectors that join the table's, in a model that has no other use for the features."""
        return []

    def for_levels(self, inputs: Inputs) -> list[Tensor]:
        """The same, in a model with a dense output layer, from features that also set `inputs.levels`."""
        return []

    def for_cnn(self, inputs: Inputs, filters: Sequence[int] | None, kernel_size: int) -> list[Tensor]:
        """The vectors that blocks of convolution and pooling make of the features."""
        return []

    def load_backbone(self, name: str, *, trainable: bool) -> Backbone:
        """The published network of that name, if `model_types` has `pretrained`. Raises SpecError."""
        raise NotImplementedError

    def whole_body(self, inputs: Inputs, options: Model) -> Tensor | None:
        """The model up to its output layers, for a type of model or a target that is this kind's own."""
        return None


registered_networks = ExtensionPoint[FeatureNetwork]("networks")


def networks() -> list[FeatureNetwork]:
    """The main ones first. A model's vectors are joined in this order, on which its saved weights depend."""
    return sorted(registered_networks, key=lambda network: not network.is_main)
