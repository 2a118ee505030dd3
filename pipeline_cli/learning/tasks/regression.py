"""A number for each record, or a vector of them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from pipeline_cli.compiler.spec.targets import TargetOptions
from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.fields import Field
from pipeline_cli.core.frameworks import Tensor
from pipeline_cli.core.wording import listing
from pipeline_cli.learning.learners.keras.names import class_name
from pipeline_cli.learning.tasks.base import Body, Cells, Loss, Target, Task, keras_loss
from pipeline_cli.learning.tasks.sections import Listing, Scatter, Section, figure
from pipeline_cli.steps.randomness import hashed

if TYPE_CHECKING:
    from pipeline_cli.learning.tasks.scores import Score

# Losses of the difference alone are taken on the standardised target. The others need its real values.
_SCALE_FREE = ("MeanSquaredError", "MeanAbsoluteError", "Huber", "LogCosh")
_POINTS_KEPT, _MOST_CHARTS, _MOST_LISTED, _MOST_VALUES = 1500, 4, 200, 4096


class Regression(Task):
    """The model gives a record's numbers in one row, whatever their shape."""

    name = "regression"
    output_kind = "amounts"
    own_scores = ("mae", "rmse")
    headline = "rmse"
    has_classes = False

    @classmethod
    def claims(cls, field: Field, options: TargetOptions) -> bool:
        return field.is_float

    def check_kind(self, field: Field) -> None:
        if field.is_text or field.classes is not None:
            raise SpecError("invalid-value", f"'{self.field}' holds classes, which cannot be regressed", at=("task",))

    def shape_needed(self, field: Field) -> str | None:
        is_fit = field.is_static and not field.is_image and 0 < math.prod(field.sizes) <= _MOST_VALUES
        return None if is_fit else f"a number, or up to {_MOST_VALUES:,} of them in one shape"

    def as_target(self, values: Any, field: Field, arrays: Any) -> Any:
        return arrays.asarray(values, np.float32)

    def unusable(self, targets: np.ndarray, field: Field) -> tuple[int, str, str] | None:
        rows = _in_rows(targets)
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
        mean, deviation = targets.mean(0, dtype=np.float64), targets.std(0, dtype=np.float64)
        return Target(mean=mean.tolist(), deviation=np.where(deviation, deviation, 1).tolist())

    def describe(self) -> str:
        return f"{self.name} of {len(self.target.mean):,} numbers" if self._is_vector else self.name

    @property
    def _is_vector(self) -> bool:
        return isinstance(self.target.mean, list)

    @property
    def output_shape(self) -> tuple[int, ...]:
        return (np.size(self.target.mean),)

    def head(self, body: Body) -> Tensor:
        from keras import layers

        if body.own_activation == "softmax":
            message = f"the last layer gives {body.tensor.shape[-1]} probabilities, but '{self.field}' has no classes"
            raise SpecError("model-error", message)
        is_output = body.own_activation is not None and body.tensor.shape[1:] == self.output_shape
        standard = body.tensor if is_output else body.dense(self.output_shape[0], None)
        if body.level is not None:
            standard = layers.Add(dtype="float32")([standard, body.level])
        return layers.Rescaling(self.target.deviation, self.target.mean, dtype="float32")(standard)

    def _shaped(self, targets: Tensor, outputs: Tensor) -> tuple[Tensor, Tensor]:
        import tensorflow as tf

        return tf.reshape(tf.cast(targets, tf.float32), [-1, *self.output_shape]), outputs

    def loss(self, *, training: bool) -> Loss:
        import tensorflow as tf

        criterion = keras_loss(self.options.loss or "MeanSquaredError")

        def losses(targets: Tensor, outputs: Tensor) -> Tensor:
            pair = self._shaped(targets, outputs)
            if type(criterion).__name__ in _SCALE_FREE:
                return criterion(*((values - self.target.mean) / self.target.deviation for values in pair))
            return tf.broadcast_to(criterion(*pair), tf.shape(targets)[:1])

        return losses

    @property
    def loss_advice(self) -> str | None:
        if self.options.loss and class_name("losses", self.options.loss) == "Poisson":
            return "`loss: poisson` needs predictions above 0, and this model's can be lower. Use `msle` or `mse`."
        return None

    def score(self, keras_class: str) -> Score:
        import tensorflow as tf

        from pipeline_cli.learning.tasks.scores import KerasScore

        shape = [2, *self.output_shape]
        return KerasScore(keras_class, self._shaped, (tf.zeros(shape), tf.ones(shape)))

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
        self._width, self._records, self._errors = width, 0, np.zeros((2, width))
        # A fair sample: the records whose hashes rank lowest, with their first numbers' predictions and errors.
        self._ranks, self._points = np.zeros(0, np.uint64), np.zeros((0, min(width, _MOST_CHARTS), 2))

    def add(self, positions: np.ndarray, targets: np.ndarray, outputs: np.ndarray) -> None:
        errors = _in_rows(targets).astype(np.float64) - outputs
        self._records += len(errors)
        self._errors += np.stack([abs(errors), errors**2]).sum(1)
        ranks = np.concatenate([self._ranks, hashed(positions, 0)])
        points = np.concatenate([self._points, np.stack([outputs, errors], -1)[:, :_MOST_CHARTS]])
        kept = np.argsort(ranks)[:_POINTS_KEPT]
        self._ranks, self._points = ranks[kept], points[kept]

    def section(self) -> Section:
        title, points = "True value minus prediction", self._points.swapaxes(0, 1).tolist()
        if self._width == 1:
            return Section("Residuals", [Scatter(title, "prediction", points[0])])
        charts = [Scatter(f"{title}, number {n}", "prediction", of_number) for n, of_number in enumerate(points)]
        means = (self._errors / max(self._records, 1)).T[:_MOST_LISTED]
        rows = [[str(n), figure(absolute), figure(squared**0.5)] for n, (absolute, squared) in enumerate(means)]
        return Section("Residuals", [*charts, Listing(["number", "mae", "rmse"], rows)])
