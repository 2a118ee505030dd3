"""The interface between pipe and a library that fits models, such as Keras.

A `Learner` stands for the library. It makes a `Trainer` for some data, whose `fit` gives a `TrainedModel`, and it loads
such a model again. Only NumPy arrays cross this interface, so runs, scores, folds and searches serve every learner.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.compiler.spec.document import Document
from pipeline_cli.compiler.spec.models import Model
from pipeline_cli.core.registry import ExtensionPoint
from pipeline_cli.engine.engine import Engine
from pipeline_cli.learning.tasks.base import Task
from pipeline_cli.steps.blocks import KEY, POSITION_MASK, Record, elements

if TYPE_CHECKING:
    from pipeline_cli.adapters.tensorflow.cluster.team import Team

# Takes a record and NumPy, or its like for the record's tensors, and gives the features and the targets.
Divide = Callable[[Record, Any], tuple[Record, Record]]


@dataclass(frozen=True)
class ScoredBatch:
    """A batch of records with a model's outputs. All but the features go by the target's name."""

    positions: np.ndarray
    # Anything that `np.asarray` takes, so they may stay on the model's device.
    features: Record
    targets: dict[str, np.ndarray]
    outputs: dict[str, np.ndarray]
    # Each record's loss. A model gives these only if it knows them better than its outputs tell, as from logits.
    losses: dict[str, np.ndarray] = field(default_factory=dict)


class TrainedModel(ABC):
    """A model that can predict and be saved."""

    @abstractmethod
    def predict(self, features: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """For a batch of prepared features, each target's outputs: float32, with the task's `output_shape`."""

    @abstractmethod
    def save(self, path: Path) -> None:
        """Writes the one file that `Learner.load` reads."""

    def predict_plan(self, engine: Engine, plan: Plan, divide: Divide) -> Iterator[ScoredBatch]:
        """Predicts the first epoch of a batched plan. A learner overrides this if it has a faster way to be fed."""
        for batch in elements(engine.program(plan).blocks()):
            features, targets = divide(batch, np)
            yield ScoredBatch(batch[KEY] & POSITION_MASK, features, targets, self.predict(features))


class Learner(ABC):
    """A library that fits models. A plugin lists its subclass in `LEARNERS`, and imports the library inside methods."""

    name: ClassVar[str]
    # The model's file in a run folder.
    model_file: ClassVar[str]
    # Whether a command should load TensorFlow, and show that it waits for it, before it makes this learner.
    uses_tensorflow: ClassVar[bool] = False

    def __init__(self, document: Document, team: Team | None = None) -> None:
        """Chooses the devices that the spec asks for. With a `team`, several machines train one model."""
        self.document, self.team = document, team

    @classmethod
    @abstractmethod
    def claims(cls, model: Model | None) -> bool:
        """Whether it trains this model, or with None a spec that names no model."""

    @abstractmethod
    def load(self, path: Path, tasks: Sequence[Task]) -> TrainedModel:
        """Reads what `TrainedModel.save` wrote. Raises PipeError."""


registered_learners = ExtensionPoint[type[Learner]]("learners", lambda learner: learner.name)


def learner_for(document: Document) -> type[Learner]:
    """The last that claims the spec's model, so any other comes before Keras, which claims all."""
    model = document.train.model if document.train else None
    return next(learner for learner in reversed(list(registered_learners)) if learner.claims(model))
