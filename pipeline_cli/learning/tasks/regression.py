"""The task of giving each record a number, or a vector of them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pipeline_cli.compiler.spec.targets import TargetOptions
from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.fields import Field, Label
from pipeline_cli.core.wording import listing
from pipeline_cli.learning.tasks.base import Cells, Target, Task
from pipeline_cli.learning.tasks.scores import (
    Array,
    LearnerMetric,
    MeanRatio,
    MeanScore,
    Ops,
    R2Score,
    Score,
)
from pipeline_cli.learning.tasks.sections import Listing, Scatter, Section, figure
from pipeline_cli.steps.randomness import hashed

# Losses of the difference alone are taken on the standardised target. The others need its real values.
_SCALE_FREE = ("MeanSquaredError", "MeanAbsoluteError", "Huber", "LogCosh")
# The metrics that are the mean of the loss with the same name.
_MEAN_LOSSES = ("MeanSquaredError", "MeanAbsoluteError", "MeanAbsolutePercentageError", "MeanSquaredLogarithmicError")
_MASE = "MeanAbsoluteScaledError"
# Numbers in one target. More would make the output layer larger than any built-in model.
_MOST_VALUES = 4096
# These keep the report small: the records in a chart, and a vector's numbers that get a chart and a table's row.
_POINTS_KEPT = 1500
_MOST_CHARTS = 4
_MOST_LISTED = 200


class Regression(Task):
    """The model gives a record's numbers in one row, whatever their shape.

    It is a forecast if its target has a `naive_error`. Some of a record's numbers may then be NaN, and do not count.
    """

    name = "regression"
    output_kind = "amounts"
    has_classes = False

    @property
    def _is_forecast(self) -> bool:
        return self.target.naive_error is not None

    @property
    def own_scores(self) -> tuple[str, ...]:  # type: ignore[override]
        return ("mae", "rmse", "mase") if self._is_forecast else ("mae", "rmse")

    @property
    def headline(self) -> str:  # type: ignore[override]
        return self.own_scores[-1]

    @classmethod
    def claims(cls, field: Field, options: TargetOptions) -> bool:
        return field.is_float

    def check_kind(self, field: Field) -> None:
        if field.is_text or field.classes is not None:
            raise SpecError("invalid-value", f"'{self.field}' holds classes, which cannot be regressed", at=("task",))

    def shape_needed(self, field: Field) -> str | None:
        is_fit = field.is_static and not field.is_raster and 0 < math.prod(field.sizes) <= _MOST_VALUES
        return None if is_fit else f"a number, or up to {_MOST_VALUES:,} of them in one shape"

    def as_target(self, values: Any, field: Field, arrays: Any) -> Any:
        return arrays.asarray(values, np.float32)

    def unusable(self, targets: np.ndarray, field: Field) -> tuple[int, str, str] | None:
        rows = _in_rows(targets)
        if self._is_forecast:
            rows = np.where(np.isnan(rows) & ~np.isnan(rows).all(1, keepdims=True), 0, rows)
        bad = np.argwhere(~(np.abs(rows) <= np.finfo(np.float32).max))
        if not len(bad):
            return None
        row, value = int(bad[0, 0]), rows[tuple(bad[0])]
        if np.isnan(value):
            return row, "missing", "Leave such records out with a `filter`."
        hint = f"Leave such records out with `filter: abs({self.field}) < 1e38`, or bound them with `map` and clip()."
        return row, "infinite" if np.isinf(value) else "too large for float32", hint

    def summary(self, targets: np.ndarray, field: Field) -> np.ndarray:
        return targets

    def learn(self, summaries: Mapping[str, list[np.ndarray]], field: Field) -> Target:
        targets = np.concatenate(summaries["train"])
        targets = _in_rows(targets) if field.shape else targets
        if self._is_forecast:
            targets = np.where(np.isnan(targets), np.nanmean(targets), targets)
        mean, deviation = targets.mean(0, dtype=np.float64), targets.std(0, dtype=np.float64)
        target = replace(self.target, never_negative=self._is_forecast and bool(targets.min() >= 0))
        return replace(target, mean=mean.tolist(), deviation=np.where(deviation, deviation, 1).tolist())

    def describe(self) -> str:
        return f"{self.name} of {len(self.target.mean):,} numbers" if self._is_vector else self.name

    @property
    def _is_vector(self) -> bool:
        return isinstance(self.target.mean, list)

    @property
    def output_shape(self) -> tuple[int, ...]:
        return (np.size(self.target.mean),)

    def refuses(self, family: str, name: str, classes: Sequence[Label]) -> str | None:
        is_refused = name == _MASE and not self._is_forecast
        return "is only for the `TARGET_next` of a `window`, as that gives it" if is_refused else None

    @property
    def scoring_fields(self) -> tuple[str, ...]:
        return tuple(filter(None, [self.target.scale, self.target.naive_error]))

    def truth(self, answers: Mapping[str, Array], ops: Ops) -> Array:
        """A forecast's has the scoring fields as its last columns."""
        if not self._is_forecast:
            return answers[self.field]
        values = ops.reshape(ops.asarray(answers[self.field], "float32"), [-1, *self.output_shape])
        return ops.concatenate([values, *(answers[name][:, None] for name in self.scoring_fields)], 1)

    def _shaped(self, targets: Array, outputs: Array, ops: Ops) -> tuple[Array, Array]:
        if self._is_forecast:
            return targets[:, : self.output_shape[0]], outputs
        return ops.reshape(ops.asarray(targets, "float32"), [-1, *self.output_shape]), outputs

    def _without_gaps(self, targets: Array, outputs: Array, ops: Ops) -> tuple[Array, Array]:
        """For a metric that cannot leave a number out, the output stands in."""
        targets, outputs = self._shaped(targets, outputs, ops)
        return ops.where(ops.isnan(targets), outputs, targets) if self._is_forecast else targets, outputs

    def _errors(self, name: str, targets: Array, outputs: Array, ops: Ops, *, training: bool = False) -> Array:
        """Each record's loss of that name. In training, a forecast with few targets counts for as little."""
        if not self._is_forecast:
            return ops.loss(name)(targets, outputs)
        is_gap = ops.isnan(targets)
        each = ops.loss(name)(*(ops.reshape(ops.where(is_gap, 1.0, it), [-1, 1]) for it in (targets, outputs)))
        counted = 1 - ops.asarray(is_gap, each.dtype)
        means = ops.mean(ops.reshape(each, ops.shape(targets)) * counted, 1)
        return means if training else means / ops.mean(counted, 1)

    def losses(self, targets: Array, outputs: Array, ops: Ops, *, training: bool = False) -> Array:
        # After a calm window, the error in its own units can be huge, and its square would be all that was learnt.
        name = self._loss_name("MeanAbsoluteError" if self.unit_fields else "MeanSquaredError")
        pair = self._shaped(targets, outputs, ops)
        if name not in _SCALE_FREE:
            return ops.broadcast_to(self._errors(name, *pair, ops, training=training), ops.shape(targets)[:1])
        if self.unit_fields:
            # Where the scale is 0, a model has no say.
            scale = targets[:, -2:-1]
            factor = ops.asarray(ops.ratio(ops.ones_like(scale), scale), "float32")
            actual, predicted = (values * factor for values in pair)
        else:
            mean, deviation = np.float32(self.target.mean), np.float32(self.target.deviation)
            actual, predicted = ((values - mean) / deviation for values in pair)
        return self._errors(name, actual, predicted, ops, training=training)

    @property
    def loss_advice(self) -> str | None:
        if self._loss_name("MeanSquaredError") == "Poisson":
            return "`loss: poisson` needs predictions above 0, and this model's can be lower. Use `msle` or `mse`."
        return None

    def score(self, metric: str) -> Score | LearnerMetric:
        name, shape = metric.removeprefix("Root"), (2, *self.output_shape)

        def errors(targets: Array, outputs: Array, ops: Ops) -> Array:
            return self._errors(name, *self._shaped(targets, outputs, ops), ops)

        def scaled_errors(targets: Array, outputs: Array, ops: Ops) -> tuple[Array, Array]:
            return self._errors("MeanAbsoluteError", *self._shaped(targets, outputs, ops), ops), targets[:, -1]

        if name in _MEAN_LOSSES:
            return MeanScore(errors, root=name != metric)
        if metric == _MASE:
            return MeanRatio(scaled_errors)
        if metric == "R2Score":
            return R2Score(self.output_shape[0], self._shaped)
        return LearnerMetric(metric, self._without_gaps, (np.zeros(shape, np.float32), np.ones(shape, np.float32)))

    def baseline(self) -> np.ndarray:
        return np.ravel(self.target.mean)

    def as_outputs(self, targets: np.ndarray) -> np.ndarray:
        return _in_rows(targets).astype(np.float32)

    def _numbered(self, name: str, values: np.ndarray) -> dict[str, Cells]:
        rows = values.reshape(len(values), *self.output_shape).T
        return {f"{name}_{number}" if self._is_vector else name: list(row) for number, row in enumerate(rows)}

    def columns(self, outputs: np.ndarray) -> dict[str, Cells]:
        return self._numbered("prediction", outputs)

    def target_columns(self, targets: np.ndarray) -> dict[str, Cells]:
        return self._numbered("target", targets)

    def observer(self) -> _Residuals:
        return _Residuals(self.output_shape[0])

    def is_wrong(self, targets: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        return np.asarray((_in_rows(targets) != outputs).any(1))

    def in_words(self, target: np.ndarray, output: np.ndarray) -> tuple[str, str]:
        return _in_figures(target), _in_figures(output)


def _in_figures(values: np.ndarray) -> str:
    return listing(list(map(figure, np.ravel(values).tolist())), 4)


def _in_rows(targets: np.ndarray) -> np.ndarray:
    return targets.reshape(len(targets), math.prod(targets.shape[1:]))


class _Residuals:
    def __init__(self, width: int) -> None:
        self._width, self._counts, self._errors = width, np.zeros(width), np.zeros((2, width))
        # A fair sample: the records whose hashes rank lowest, with their first numbers' predictions and errors.
        self._ranks, self._points = np.zeros(0, np.uint64), np.zeros((0, min(width, _MOST_CHARTS), 2))

    def add(self, positions: np.ndarray, targets: np.ndarray, outputs: np.ndarray) -> None:
        errors = _in_rows(targets).astype(np.float64) - outputs
        self._counts += (~np.isnan(errors)).sum(0)
        self._errors += np.nansum([abs(errors), errors**2], 1)
        ranks = np.concatenate([self._ranks, hashed(positions, 0)])
        points = np.concatenate([self._points, np.stack([outputs, errors], -1)[:, :_MOST_CHARTS]])
        kept = np.argsort(ranks)[:_POINTS_KEPT]
        self._ranks, self._points = ranks[kept], points[kept]

    def section(self) -> Section:
        title = "True value minus prediction"
        points = [it[~np.isnan(it[:, 1])].tolist() for it in self._points.swapaxes(0, 1)]
        if self._width == 1:
            return Section("Residuals", [Scatter(title, "prediction", points[0])])
        charts = [Scatter(f"{title}, number {n}", "prediction", of_number) for n, of_number in enumerate(points)]
        means = (self._errors / np.maximum(self._counts, 1)).T[:_MOST_LISTED]
        rows = [[str(n), figure(absolute), figure(squared**0.5)] for n, (absolute, squared) in enumerate(means)]
        return Section("Residuals", [*charts, Listing(["number", "mae", "rmse"], rows)])
