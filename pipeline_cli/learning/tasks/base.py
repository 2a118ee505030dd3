"""The base class of tasks, and what a run learns of a target. Nothing here depends on a learner."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from pipeline_cli.compiler.spec.names import canonical_name
from pipeline_cli.compiler.spec.targets import TargetOptions
from pipeline_cli.core.accents import composed
from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.edits import KeyPath
from pipeline_cli.core.fields import Field, Label
from pipeline_cli.core.registry import ExtensionPoint
from pipeline_cli.learning.tasks.scores import (
    Array,
    LearnerMetric,
    Ops,
    Score,
    is_for_classes,
)
from pipeline_cli.learning.tasks.sections import Observer
from pipeline_cli.steps.base import FieldsStep

if TYPE_CHECKING:
    from PIL.Image import Image as Picture

# A column of predictions. A Python float is a probability, and None is no answer.
Cells = Sequence[Any]
_OPTIONS_OF_ALL = ("task", "loss", "loss_weight", "metrics")


@dataclass(frozen=True)
class Target:
    """What a run has learnt from train about a field that it predicts: its classes, or its mean and deviation.

    Run folders hold this, so its keys must stay.
    """

    # As the data spells them.
    classes: Sequence[str] = ()
    # Of the target in train: a list for a vector, and for tags, whose mean is their share of the records.
    mean: Any = 0.0
    deviation: Any = 1.0
    # How often train has each class. None before `learn`, and for a run whose counts are unknown.
    counts: Sequence[int] | None = None
    separator: str | None = None
    # What `threshold: auto` chose.
    thresholds: Sequence[float] | None = None
    # For a forecast, the inputs with each record's own units: a model gives `level + scale * output`.
    level: str | None = None
    scale: str | None = None
    # With those, the feature that holds its scaled past, and the steps in its cycle.
    window: str | None = None
    season: int = 1
    # For a forecast, whether train had no negative value, so that a model gives none.
    never_negative: bool = False
    # For a forecast, the field with what `mase` divides each record's error by.
    naive_error: str | None = None

    @property
    def is_learnt(self) -> bool:
        """Whether it holds all that training and a baseline need."""
        return self.counts is not None


@dataclass(frozen=True)
class Task(ABC):
    """What is to be predicted of one field, such as its class or its amount. A plugin lists its subclass in `TASKS`.

    A task checks the field, encodes it for a model, says how outputs are scored, and decodes them into the columns of
    `pipe predict` and a part of the report. The defaults are for classes: derive a task for amounts from `Regression`.
    """

    field: str
    options: TargetOptions
    target: Target = Target()
    # Whether a step mixes targets, so that a class comes as a share for each class.
    is_mixed: bool = False

    name: ClassVar[str]
    # What a model gives for it, by which a learner picks its output layer: "one class", "tags" or "amounts".
    output_kind: ClassVar[str]
    # The dimensions of a record's whole numbers that it reads as classes, for a hint when the spec names no task.
    class_dimensions: ClassVar[int | None] = None
    # The scores that are always reported, as a spec would name them.
    own_scores: ClassVar[tuple[str, ...]]
    # The one of them that a model which ignores its input cannot win by.
    headline: ClassVar[str]
    # Its options, besides those that every task takes.
    takes: ClassVar[tuple[str, ...]] = ()
    has_classes: ClassVar[bool] = True
    # Whether a record has exactly one class, and whether each place in a raster has.
    has_one_class: ClassVar[bool] = False
    per_pixel: ClassVar[bool] = False

    # The target.

    @classmethod
    @abstractmethod
    def claims(cls, field_spec: Field, options: TargetOptions) -> bool:
        """Whether it takes such a target when the spec names no task."""

    def check_kind(self, field_spec: Field) -> None:  # noqa: B027
        """Raises SpecError for a target that it could not even prepare."""

    @abstractmethod
    def shape_needed(self, field_spec: Field) -> str | None:
        """What it needs instead, if `pipe run` cannot learn a prepared target like this one."""

    def encoding(self, field_spec: Field) -> FieldsStep | None:
        """The step that prepares the target, unless the spec has done so."""
        return None

    def as_target(self, values: Any, field_spec: Field, arrays: Any) -> Any:
        """From the prepared field. `arrays` is NumPy, or its like for these tensors."""
        return values

    def unusable(self, targets: np.ndarray, field_spec: Field) -> tuple[int, str, str] | None:
        """The first that cannot be learnt from: its row, what it is, and a hint."""
        return None

    @abstractmethod
    def summary(self, targets: np.ndarray, field_spec: Field) -> np.ndarray:
        """As much of some targets as `learn` needs."""

    @abstractmethod
    def learn(self, summaries: Mapping[str, list[np.ndarray]], field_spec: Field) -> Target:
        """From each split's summaries. Raises SpecError."""

    def with_target(self, **changes: Any) -> Self:
        return replace(self, target=replace(self.target, **changes))

    def describe(self) -> str:
        return f"{len(self.target.classes):,} classes"

    def labels(self, field_spec: Field) -> Sequence[Label]:
        """The classes, where the prepared field tells them."""
        return field_spec.classes or field_spec.class_names or ()

    @property
    def unit_fields(self) -> tuple[str, ...]:
        """The inputs that hold each record's level and scale, if it has them. A model does not learn from these."""
        return (self.target.level, self.target.scale) if self.target.level and self.target.scale else ()

    def in_units(self, targets: np.ndarray, features: Mapping[str, np.ndarray]) -> np.ndarray:
        """What a model should learn of the targets. It is NaN where there is nothing to learn."""
        if not self.unit_fields:
            return targets
        level, scale = (features[name] for name in self.unit_fields)
        return np.asarray((targets.reshape(level.shape) - level) / np.where(scale > 0, scale, np.nan)[:, None])

    def from_units(self, learnt: np.ndarray, features: Mapping[str, np.ndarray]) -> np.ndarray:
        """The outputs, from what a model gives for `in_units`."""
        if self.unit_fields:
            level, scale = (features[name] for name in self.unit_fields)
            learnt = np.asarray(level + scale[:, None] * learnt, np.float32)
        return np.maximum(learnt, 0) if self.target.never_negative else learnt

    # Its options.

    def unsuitable_options(self, classes: Sequence[Label]) -> Iterator[tuple[KeyPath, str, str]]:
        """The options that do not suit it, each with a message and a hint."""
        for key in self.options.model_dump(exclude_defaults=True):
            if key not in (*_OPTIONS_OF_ALL, *self.takes):
                yield (key,), f"'{self.field}' is a {self.name} target, which takes no `{key}`", "Remove it."
        named: list[tuple[KeyPath, str, str]] = []
        if self.options.loss:
            named.append((("loss",), "losses", self.options.loss))
        named += [(("metrics", number), "metrics", name) for number, name in enumerate(self.options.metrics)]
        for at, family, name in named:
            if is_for_classes(canonical_name(family, name)) == (not self.has_classes):
                other = "regression" if self.has_classes else "classification"
                message = f"'{name}' is for {other}, but '{self.field}' is a {self.name} target"
                yield at, message, "Leave it out, or set `task`."
            elif why := self.refuses(family, canonical_name(family, name), classes):
                yield at, f"'{name}' {why}", "Leave it out, or name one that suits it."

    def refuses(self, family: str, name: str, classes: Sequence[Label]) -> str | None:
        """Why one of the family `losses` or `metrics` does not suit it, if it does not."""
        return None

    # Its loss and its scores.

    @property
    def scoring_fields(self) -> tuple[str, ...]:
        """The fields that they need beside the target."""
        return ()

    def truth(self, answers: Mapping[str, Array], ops: Ops) -> Array:
        """What they take as `targets`, from a batch's targets and scoring fields."""
        return answers[self.field]

    @abstractmethod
    def losses(self, targets: Array, outputs: Array, ops: Ops, *, training: bool = False) -> Array:
        """Each record's loss, in the functions of `ops`. Class weights and smoothing count only in training."""

    def _loss_name(self, default: str) -> str:
        return canonical_name("losses", self.options.loss) if self.options.loss else default

    @property
    def loss_advice(self) -> str | None:
        """For a loss that ordinary targets and predictions can leave undefined."""
        return None

    @abstractmethod
    def score(self, metric: str) -> Score | LearnerMetric:
        """How to compute one of its own scores, or one that the spec names, given its canonical name."""

    def exact_range(self, metric: str, value: float, records: int) -> tuple[float, float] | None:
        """A score's 95% range, where a formula does better than resampling."""
        return None

    def baseline(self) -> np.ndarray:
        """The output that is best without looking at a record."""
        counts = np.array(self.target.counts)
        return counts / counts.sum()

    def as_outputs(self, targets: np.ndarray) -> np.ndarray | None:
        """What a model that was sure of these targets would give, with NaN for a missing one."""
        return None

    def tuned(self, targets: np.ndarray, outputs: np.ndarray) -> Self:
        """With the thresholds that `auto` asks for."""
        return self

    def _smoothing(self, training: bool) -> float:
        return (self.options.label_smoothing or 0) if training else 0

    def _class_weights(self, balanced: Callable[[np.ndarray], np.ndarray]) -> np.ndarray | None:
        """`balanced` makes the weights from the counts, where the spec asks for that."""
        given = self.options.class_weight
        if given is None:
            return None
        if not isinstance(given, dict):
            return balanced(np.array(self.target.counts)).astype(np.float32)
        is_bool = {name.lower() for name in self.target.classes} == {"true", "false"}
        form = str.lower if is_bool else composed
        given = {form(name): weight for name, weight in given.items()}
        return np.array([given.get(form(name), 1) for name in self.target.classes], np.float32)

    # Its answers.

    @property
    def output_shape(self) -> tuple[int, ...]:
        """Of one record's output, with 1 for a size that the target does not fix."""
        return (len(self.target.classes),)

    @abstractmethod
    def columns(self, outputs: np.ndarray) -> dict[str, Cells]:
        """`prediction` and any `probability`, or as many columns as it takes."""

    @abstractmethod
    def target_columns(self, targets: np.ndarray) -> dict[str, Cells]: ...

    def probabilities(self, outputs: np.ndarray) -> dict[str, Cells]:
        return {f"p_{name}": outputs[:, index].tolist() for index, name in enumerate(self.target.classes)}

    # Its part of the report.

    @abstractmethod
    def observer(self) -> Observer:
        """A new one, which is shown a split's batches and then writes the section."""

    @abstractmethod
    def is_wrong(self, targets: np.ndarray, outputs: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def in_words(self, target: np.ndarray, output: np.ndarray) -> tuple[str, str]:
        """One record's truth and prediction, in a few words."""

    def pictures(self, picture: Picture, target: np.ndarray, output: np.ndarray) -> dict[str, Picture]:
        """What to show for a mistake beside the drawing of its input, each under a word."""
        return {}


def score_names(tasks: Sequence[Task]) -> dict[str, tuple[Task, str]]:
    """By the name that it is reported under, each score's task and its canonical name."""
    found = {}
    for task in tasks:
        prefix = f"{task.field}/" if len(tasks) > 1 else ""
        for name in (*task.own_scores, *task.options.metrics):
            found[prefix + name] = task, canonical_name("metrics", name)
    return found


def total_loss(tasks: Sequence[Task], losses: Mapping[str, Array]) -> Array:
    """Each record's sum of its targets' losses, each times its `loss_weight`."""
    weights = {task.field: task.options.loss_weight for task in tasks}
    parts = [values if weights[name] is None else values * weights[name] for name, values in losses.items()]
    return sum(parts[1:], parts[0])


def balanced_weights(counts: np.ndarray) -> np.ndarray:
    return np.asarray(counts.sum() / (len(counts) * np.maximum(counts, 1)))


def nothing_to_learn(message: str) -> SpecError:
    hint = "If a `take` cuts sorted records, put `shuffle` before it."
    return SpecError("model-mismatch", f"{message}, so there is nothing to learn", hint)


registered_tasks = ExtensionPoint[type[Task]]("tasks", lambda task: task.name)
