"""Works out what `interval` and `explain` add to a model's outputs, and refuses them where a run cannot give them."""

from __future__ import annotations

import functools
import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from pipeline_cli.core.diagnostics import refusal
from pipeline_cli.learning.learner import TrainedModel, learner_for
from pipeline_cli.learning.predicting.options import PredictOptions
from pipeline_cli.learning.predicting.planning import PredictionPlanner
from pipeline_cli.learning.runs.models import uses_onnx
from pipeline_cli.learning.runs.run_folder import RunFolder
from pipeline_cli.learning.scoring.intervals import (
    INTERVALS,
    Calibration,
    bounds_of,
    errors_needed,
    is_amount,
    noises_of,
)
from pipeline_cli.learning.supervision.origins import features_by_origin
from pipeline_cli.learning.tasks.base import Cells, Task

Arrays = Mapping[str, np.ndarray]
_BOUNDS = ("lower", "upper")
# What a prediction starts from, before any field has moved it.
_BASE = "base"


def added_key(task: Task, column: str) -> str:
    """Under which an added array lies among the outputs. No target can have this name."""
    return f"{task.field}\0{column}"


@dataclass(frozen=True)
class Additions:
    """The arrays that options add to each target's outputs. Each has a value for each number or tag, or else one."""

    level: float = 0
    # By target.
    calibrations: Mapping[str, Calibration] = field(default_factory=dict)
    # The fields to explain by, each with the features that are made of it.
    explained: Mapping[str, Sequence[str]] = field(default_factory=dict)

    def columns(self, task: Task) -> list[str]:
        bounds = _BOUNDS if task.field in self.calibrations else ()
        return [*bounds, *([_BASE] if self.explained else []), *(f"why_{name}" for name in self.explained)]

    def arrays(self, model: TrainedModel, features: Arrays, outputs: Arrays) -> dict[str, np.ndarray]:
        """For a batch, by `added_key`."""
        found: dict[str, np.ndarray] = {}
        contributions = model.contributions(features) if self.explained else None
        for task in model.tasks:
            arrays, predicted = list[np.ndarray](), outputs[task.field]
            if calibration := self.calibrations.get(task.field):
                fields = {**features, **noises_of([task], features)}
                arrays += bounds_of(task, calibration, self.level, predicted, fields)
            if contributions:
                base, by_feature = contributions[task.field].base, contributions[task.field].by_feature
                parts = [
                    sum((by_feature[name] for name in names if name in by_feature), np.zeros_like(base))
                    for names in self.explained.values()
                ]
                arrays += map(_of_prediction(task, predicted), [base, *parts])
            pairs = zip(self.columns(task), arrays, strict=True)
            found |= {added_key(task, column): values.astype(np.float32) for column, values in pairs}
        return found

    def placeholders(self, tasks: Sequence[Task], records: int) -> dict[str, np.ndarray]:
        """Made-up outputs with all that is added to them, from which the columns' names and types can be read."""
        found = {task.field: np.ones((records, *task.output_shape), np.float32) for task in tasks}
        for task in tasks:
            for column in self.columns(task):
                found[added_key(task, column)] = np.ones((records, len(_suffixes(task))), np.float32)
        return found

    def cells(self, task: Task, outputs: Arrays) -> dict[str, Cells]:
        """The added columns of a row for each record."""
        return {
            column + suffix: list(values)
            for column in self.columns(task)
            for suffix, values in zip(_suffixes(task), outputs[added_key(task, column)].T, strict=True)
        }


def _suffixes(task: Task) -> list[str]:
    """What tells apart the columns of a vector's numbers, or of tags."""
    if task.has_classes:
        return [""] if task.has_one_class else [f"_{tag}" for tag in task.target.classes]
    return [name.removeprefix("prediction") for name in task.columns(np.zeros((0, *task.output_shape), np.float32))]


def _of_prediction(task: Task, outputs: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Of the contributions to each class's score, what favours the predicted class over the mean of the others."""
    if not task.has_one_class:
        return np.asarray
    classes = task.target.classes
    is_predicted = np.array(task.columns(outputs)["prediction"], object)[:, None] == np.array(classes, object)
    # The logit of one of two classes is already that against the other.
    weights = np.where(is_predicted, 1, 0 if len(classes) == 2 else -1 / (len(classes) - 1))
    return lambda scores: (scores * weights).sum(1, keepdims=True)


class AdditionSource:
    """Makes a run's `Additions`. It reads the calibration, and tries the model, only once and only if asked to."""

    def __init__(self, folder: RunFolder, planner: PredictionPlanner, model: Callable[[], TrainedModel]) -> None:
        self._folder, self._planner, self._model = folder, planner, model

    def for_options(self, options: PredictOptions) -> Additions:
        """Raises PipeError if the run cannot give what they ask for."""
        level = options.interval
        calibrations = {} if level is None else self._calibrations_for(level)
        return Additions(level or 0, calibrations, self._explained if options.explain else {})

    def _calibrations_for(self, level: float) -> dict[str, Calibration]:
        if not isinstance(level, numbers.Real) or not 0 < level < 1:
            message = f"an interval's level must lie between 0 and 1, but it is {level!r}"
            raise refusal("invalid-value", message, hint="For one that holds 90% of the true values, give 0.9.")
        found, needed = min(it.errors for it in self._calibrations.values()), errors_needed(level)
        if found < needed:
            message = f"an interval at {level} needs {needed:,} held-out values, and this run had {found:,}"
            # Rounded down, so that the level which is offered is one that works.
            highest = math.floor(10_000 - 20_000 / (found + 1)) / 10_000
            other = f"Ask for at most {highest:g}, or train" if highest > 0 else "Train"
            raise refusal("invalid-value", message, hint=f"{other} again with a larger validation split.")
        return self._calibrations

    @functools.cached_property
    def _calibrations(self) -> dict[str, Calibration]:
        folder, tasks = self._folder, self._planner.run.supervision.tasks
        names = [task.field for task in tasks if is_amount(task)]
        if not names:
            message = f"an interval is for a number, but '{tasks[0].field}' is a {tasks[0].name} target"
            hint = "Leave out `interval`. For classes and tags, `probabilities` tells how sure the model is."
            raise refusal("invalid-value", message, hint=hint)
        if not (folder.path / INTERVALS).exists():
            message = f"this run has no {INTERVALS}, as when it is unfinished or an earlier release trained it"
            hint = "Train it again, or go on with `pipe run --resume` and a higher train.epochs."
            raise refusal("bad-run", message, folder.shown, hint=hint)
        stored = folder.read(INTERVALS)
        with folder.reporting_damage():
            if not all(stored[name] for name in names):
                message = "intervals are calibrated on records that the model was not trained on, and this run had none"
                hint = "Hold some out, as with `split: {train: 0.8, validation: 0.2}`, and train it again."
                raise refusal("invalid-value", message, folder.shown, hint=hint)
            return {name: Calibration.from_json(stored[name]) for name in names}

    @functools.cached_property
    def _explained(self) -> dict[str, list[str]]:
        run = self._planner.run
        document = run.spec.document
        if type(self._model()).contributions is TrainedModel.contributions:
            learner = learner_for(document)
            if uses_onnx(document) and not learner.uses_tensorflow:
                message = "this run predicts with model.onnx here, which cannot explain its predictions"
                hint = f"Predict where {learner.library} is installed, and without PIPE_USE_ONNX."
            else:
                message = "this run's model cannot explain its predictions, as `trees` can"
                hint = "Train with `model: trees`. For any model of tables, metrics.json has each field's importance."
            raise refusal("model-mismatch", message, self._folder.shown, hint=hint)
        return features_by_origin(self._planner.outline, run.supervision.features)
