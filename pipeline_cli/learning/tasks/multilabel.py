"""Any number of tags for each record."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Self

import numpy as np

from pipeline_cli.compiler.spec.targets import TargetOptions
from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.fields import Field, Label
from pipeline_cli.core.frameworks import Tensor
from pipeline_cli.core.wording import listing
from pipeline_cli.learning.tasks.base import Body, Cells, Loss, Target, Task, as_float32, keras_loss, nothing_to_learn
from pipeline_cli.learning.tasks.sections import Section, per_class
from pipeline_cli.learning.tasks.thresholds import DEFAULT_THRESHOLD, best_threshold, thresholds_of
from pipeline_cli.steps.fields.multi_hot import MultiHot

if TYPE_CHECKING:
    from pipeline_cli.learning.tasks.scores import Score


class Multilabel(Task):
    """The goal's mean is each tag's share of the records."""

    name = "multilabel"
    output_kind = "tags"
    own_scores = ("f1", "auc")
    headline = "auc"
    takes = ("classes", "separator", "class_weight", "label_smoothing", "threshold")

    @classmethod
    def claims(cls, field: Field, options: TargetOptions) -> bool:
        is_list = len(field.shape or ()) == 1 and (field.is_text or field.dtype == "bool")
        return field.multi_hot or is_list or options.separator is not None

    def check_kind(self, field: Field) -> None:
        if len(field.shape or ()) > 1 or (field.classes is not None and not field.multi_hot):
            found = str(field) if field.classes is None else "categorised"
            raise SpecError("invalid-value", f"'{self.field}' is {found}, and not a list of tags", at=("task",))

    def shape_needed(self, field: Field) -> str | None:
        return None

    def encoding(self, field: Field) -> MultiHot | None:
        if field.multi_hot:
            return None
        return MultiHot(fields=[self.field], separator=self.options.separator, values=self.options.classes)

    def summary(self, targets: np.ndarray, field: Field) -> np.ndarray:
        return np.append(targets.sum(0, dtype=np.float64), len(targets))

    def learn(self, summaries: Mapping[str, list[np.ndarray]], field: Field) -> Target:
        *counts, records = np.rint(np.sum(summaries["train"], 0)).astype(int).tolist()
        if not any(counts):
            raise nothing_to_learn(f"no record of train has a tag in '{self.field}'")
        tags, shares = list(map(str, field.classes or ())), [count / records for count in counts]
        return Target(tags, shares, counts=counts, separator=field.spelling)

    def describe(self) -> str:
        return f"{len(self.target.classes):,} tags"

    def refuses(self, module: str, keras_class: str, classes: Sequence[Label]) -> str | None:
        if module == "losses":
            return None if keras_class.startswith("Binary") else "is for one class per record"
        is_fit = keras_class == "SparseCategoricalAccuracy" or not any(
            word in keras_class for word in ("Categorical", "IoU", "Dice")
        )
        return None if is_fit else "is not for tags"

    def head(self, body: Body) -> Tensor:
        if body.own_activation == "softmax":
            raise SpecError("model-error", "a softmax gives one class, but a record may have several tags")
        is_output = body.own_activation == "sigmoid" and body.tensor.shape[1:] == self.output_shape
        return as_float32(body.tensor if is_output else body.dense(len(self.target.classes), "sigmoid"))

    def loss(self, *, training: bool) -> Loss:
        import keras
        import tensorflow as tf

        criterion = keras_loss(self.options.loss or "BinaryCrossentropy")
        shares, smoothing = np.array(self.target.mean), self._smoothing(training)
        # Balanced, the records with a tag weigh as much as those without it.
        balanced = (1 - shares) / np.where(shares, shares, 1) + (shares == 1)
        weights = self._class_weights(lambda _: balanced) if training else None

        def losses(targets: Tensor, outputs: Tensor) -> Tensor:
            wanted = targets * (1 - smoothing) + smoothing / 2 if smoothing else targets
            if isinstance(criterion, keras.losses.BinaryCrossentropy):
                # Only the tensor itself leads Keras back to the logits, from which a sure mistake can still be learnt.
                each = keras.ops.binary_crossentropy(wanted, outputs)
            else:
                each = criterion(wanted[..., None], outputs[..., None])
            if weights is not None:
                each *= 1 + targets * (weights - 1)
            return tf.reduce_mean(each, -1)

        return losses

    @property
    def _thresholds(self) -> np.ndarray:
        found = thresholds_of(self)
        return np.array([DEFAULT_THRESHOLD], np.float32) if found is None else found

    def score(self, keras_class: str) -> Score:
        import tensorflow as tf

        from pipeline_cli.learning.tasks import scores

        tags = len(self.target.classes)

        def chances(targets: Tensor, outputs: Tensor) -> tuple[Tensor, Tensor]:
            return tf.round(targets), outputs

        def decided(targets: Tensor, outputs: Tensor) -> tuple[Tensor, Tensor]:
            return tf.round(targets), tf.cast(outputs >= self._thresholds, tf.float32)

        if keras_class in scores.COUNTED:
            return scores.CountedScore(keras_class, tags, lambda *pair: scores.counts_of(*decided(*pair)))
        if keras_class in scores.CURVES:
            return scores.CurveScore(keras_class, tags, chances)
        name = "BinaryAccuracy" if keras_class.endswith("Accuracy") else keras_class
        shaping = decided if name.endswith(("Accuracy", "Positives", "Negatives")) else chances
        return scores.KerasScore(name, shaping, (tf.zeros([2, tags]), tf.ones([2, tags])))

    def baseline(self) -> np.ndarray:
        return np.array(self.target.mean)

    def tuned(self, targets: np.ndarray, outputs: np.ndarray) -> Self:
        return self.with_goal(thresholds=list(map(best_threshold, targets.T > 0.5, outputs.T)))

    def chosen(self, outputs: np.ndarray) -> np.ndarray:
        return outputs >= self._thresholds

    def _tags(self, has: np.ndarray) -> list[str]:
        return [self.target.classes[index] for index in np.flatnonzero(has).tolist()]

    def columns(self, outputs: np.ndarray) -> dict[str, Cells]:
        chosen, separator = self.chosen(outputs), self.target.separator or " "
        chances = (" ".join(f"{chance:.6g}" for chance in row[has]) for row, has in zip(outputs, chosen, strict=True))
        return {"prediction": [separator.join(self._tags(has)) for has in chosen], "probability": list(chances)}

    def target_columns(self, targets: np.ndarray) -> dict[str, Cells]:
        return {"target": [(self.target.separator or " ").join(self._tags(row > 0.5)) for row in targets]}

    def observer(self) -> _PerTag:
        return _PerTag(self)

    def is_wrong(self, targets: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        return np.asarray((self.chosen(outputs) != (targets > 0.5)).any(1))

    def in_words(self, target: np.ndarray, output: np.ndarray) -> tuple[str, str]:
        def in_words(has: np.ndarray) -> str:
            return listing(self._tags(has), 6) if has.any() else "no tag"

        return in_words(target > 0.5), in_words(self.chosen(output))


class _PerTag:
    def __init__(self, task: Multilabel) -> None:
        self._task, self._counts = task, np.zeros((3, len(task.target.classes)), np.int64)

    def add(self, positions: np.ndarray, targets: np.ndarray, outputs: np.ndarray) -> None:
        actual, predicted = targets > 0.5, self._task.chosen(outputs)
        self._counts += np.stack([actual & predicted, predicted, actual]).sum(1)

    def section(self) -> Section:
        target = self._task.target
        more = {"threshold": [f"{it:.3g}" for it in target.thresholds]} if target.thresholds else None
        return Section("Tags", [per_class(("tag", "records"), target.classes, self._counts, more)])
