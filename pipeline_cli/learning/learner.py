"""The interface between pipe and a library that fits models, such as Keras.

A `Learner` stands for the library. It prepares a `Training` on some batches, whose `fit` gives a `TrainedModel`, and
it loads such a model again. NumPy arrays cross this interface, so runs, scores, folds and searches serve every learner.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

import numpy as np

from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.compiler.spec.document import Document
from pipeline_cli.core.diagnostics import PipeError, refusal
from pipeline_cli.core.registry import ExtensionPoint
from pipeline_cli.core.wording import install_hint
from pipeline_cli.engine.engine import Engine
from pipeline_cli.learning.padding import paddings_to_trim, trimmed
from pipeline_cli.learning.tasks.base import Task
from pipeline_cli.learning.tasks.scores import LearnerMetric, Score
from pipeline_cli.learning.training_data import TrainingData, joined_batches
from pipeline_cli.steps.blocks import KEY, POSITION_MASK, Record

if TYPE_CHECKING:
    from pipeline_cli.adapters.tensorflow.cluster.team import Team

# For a spec that names no model.
_DEFAULT_LEARNER = "keras"
# Takes a record and NumPy, or its like for the record's tensors, and gives the features and the targets.
Divide = Callable[[Record, Any], tuple[Record, Record]]
# Takes a batch's targets and outputs, and gives each record's loss.
Loss = Callable[[np.ndarray, np.ndarray], np.ndarray]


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


@dataclass(frozen=True)
class Contributions:
    """Why a model gives one target's outputs for a batch. Each array has the shape of those outputs.

    The base and the features' parts add up to the outputs: to an amount itself, or to the logit of a class or a tag.
    """

    base: np.ndarray
    by_feature: dict[str, np.ndarray]


class TrainedModel(ABC):
    """A model that can predict the targets of its `tasks`, and be saved."""

    tasks: Sequence[Task]
    # By feature, the shape that one record must have, with None for a size that may vary.
    shapes: Mapping[str, Sequence[int | None]] = MappingProxyType({})
    # For a model that is slow to call: how many records `predict_plan` joins into one batch, at least.
    records_at_once: ClassVar[int] = 1

    @abstractmethod
    def predict(self, features: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """For a batch of prepared features, each target's outputs: float32, with the task's `output_shape`.

        Several threads may call it at once.
        """

    def contributions(self, features: Mapping[str, np.ndarray]) -> dict[str, Contributions] | None:
        """By target, how much each feature has moved the outputs of `predict`. None if this model cannot tell."""
        return None

    def shape_mismatch(self, features: Mapping[str, Any]) -> str | None:
        """A sentence about the first feature of a batch that has a shape which the model cannot take."""
        for name, expected in self.shapes.items():
            found = features[name].shape[1:]
            if len(found) != len(expected) or any(
                size not in (it, None) for it, size in zip(found, expected, strict=True)
            ):
                return f"'{name}' is {list(found)}, but the model takes {list(expected)}"
        return None

    def check_shapes(self, plan: Plan, features: Record, position: int) -> None:
        """Raises PipeError for such a batch, and names the record of the plan's table at which it begins."""
        if message := self.shape_mismatch(features):
            raise PipeError(plan.table.fault(position, "shape-mismatch", message))

    @abstractmethod
    def save(self, path: Path) -> None:
        """Writes the one file that `Learner.load` reads."""

    def predict_plan(self, engine: Engine, plan: Plan, divide: Divide) -> Iterator[ScoredBatch]:
        """Predicts the first epoch of a batched plan. A learner overrides this if it has a faster way to be fed."""
        paddings = paddings_to_trim(engine.planner.spec.document, plan.result.schema.fields)
        for batch in joined_batches(engine.program(plan).blocks(), self.records_at_once):
            (features, targets), positions = divide(batch, np), batch[KEY] & POSITION_MASK
            self.check_shapes(plan, features, int(positions[0]))
            yield ScoredBatch(positions, features, targets, self.predict(trimmed(features, paddings)))


class EpochWatcher(Protocol):
    """Is told how training goes, for example to show it. It may raise an error to stop it."""

    def stepped(self, epoch: int, steps: int, total: int | None, loss: float) -> None: ...

    def finished_epoch(self, entry: dict[str, Any]) -> None: ...


@dataclass(frozen=True)
class ModelSpeed:
    """How fast a model trains, and how well its input keeps up."""

    # With a batch that is always ready.
    records_per_second: float
    # Of a step's time, in a later pass.
    input_wait_share: float
    # Of the input alone, in later passes.
    input_records_per_second: float
    input_cpu_seconds_per_record: float


class Training(ABC):
    """The training of one model, which has been built and checked."""

    # For messages and the report: the model's name, its size or 0 until that is known, and where it trains.
    model_name: str
    parameters: int
    devices: str = "CPU:0"
    # Of any pretrained weights that a checkpoint leaves out. A run resumes only with the same.
    backbone_digest: str | None = None
    # For each epoch so far: `epoch` from 1, `seconds`, `input_wait_seconds`, and what `Totals.results` gives on train.
    # A search stops a poor trial early only if the same are there for validation, with `val_` before each name.
    history: list[dict[str, Any]]
    # The epoch whose model was kept, if validation chose it.
    best_epoch: int | None = None

    @abstractmethod
    def restore(self, checkpoint: Path) -> None:
        """Makes `fit` go on from a checkpoint. Raises PipeError if it cannot."""

    @abstractmethod
    def fit(self, checkpoint: Path, watcher: EpochWatcher, saved: Callable[[], None]) -> TrainedModel:
        """Trains to the end. At least once it replaces the checkpoint, and then calls `saved`."""

    def out_of_fold(self) -> ScoredBatch | None:
        """After `fit`: records of train, with no features, as predicted by parts of the model that never saw them."""
        return None

    def input_delays(self) -> tuple[float, str | None]:
        """The seconds that it waited while caches were filled, and what held it back after that, if anything did."""
        return 0.0, None

    def speed(self) -> ModelSpeed | None:
        """For `pipe bench`, in place of `fit`. None for a model that does not train batch by batch."""
        return None


class Learner(ABC):
    """A library that fits models. A plugin lists its subclass in `LEARNERS`, and imports the library inside methods."""

    # As the `learner` of its models has it.
    name: ClassVar[str]
    # The model's file in a run folder.
    model_file: ClassVar[str]
    # Whether a command should load TensorFlow, and show that it waits for it, before it makes this learner.
    uses_tensorflow: ClassVar[bool] = False
    # For a learner that may not be installed: the name of its library, and the extra that brings it.
    library: ClassVar[str]
    extra: ClassVar[str]
    # How many devices of this machine it trains on.
    device_count = 1

    def __init__(self, document: Document, team: Team | None = None) -> None:
        """Chooses the devices that the spec asks for. With a `team`, several machines train one model."""
        self.document, self.team = document, team

    @abstractmethod
    def prepare(self, data: TrainingData) -> Training:
        """Builds the spec's model, and writes nothing. Raises PipeError."""

    @abstractmethod
    def load(self, path: Path, tasks: Sequence[Task]) -> TrainedModel:
        """Reads what `TrainedModel.save` wrote. Raises PipeError."""

    @classmethod
    def is_installed(cls) -> bool:
        """Whether its library is here, which this must not import. If not, a run predicts with its ONNX file."""
        return True

    @classmethod
    def require(cls, user: str) -> None:
        """Raises PipeError unless its library is here. `user` is what needs it, such as "training this model"."""
        if not cls.is_installed():
            message = f"{user} needs {cls.library}, which is not installed"
            raise refusal("missing-library", message, hint=install_hint(cls.extra))

    @classmethod
    def loss(cls, name: str) -> Loss | None:
        """A loss that pipe has no formula for, if this library has one."""
        return None

    @classmethod
    def score(cls, metric: LearnerMetric) -> Score | None:
        """A metric that pipe has no formula for, if this library has one."""
        return None

    @classmethod
    def isolated(cls, *, in_cluster: bool) -> AbstractContextManager[None]:
        """For training inside a user's program: sets aside its seeds and settings, and puts them back afterwards."""
        return nullcontext()

    @classmethod  # noqa: B027
    def free_memory(cls) -> None:
        """Lets go of what the library keeps of earlier models. It is called between folds and between trials."""


registered_learners = ExtensionPoint[type[Learner]]("learners", lambda learner: learner.name)


def learner_for(document: Document) -> type[Learner]:
    """The learner of the spec's model."""
    model = document.train.model if document.train else None
    return registered_learners.by_name[model.learner if model else _DEFAULT_LEARNER]
