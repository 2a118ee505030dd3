"""The task of giving each pixel of an image one class."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from pipeline_cli.compiler.spec.targets import TargetOptions
from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.fields import Field, Label
from pipeline_cli.core.wording import listing
from pipeline_cli.learning.tasks.base import Cells, Target, Task, balanced_weights
from pipeline_cli.learning.tasks.scores import (
    Array,
    CountedScore,
    Ops,
    Score,
    class_counts,
)
from pipeline_cli.learning.tasks.sections import Section, confusion_matrix, margins, per_class, share
from pipeline_cli.modalities.image.kinds import Mask
from pipeline_cli.modalities.image.pixels.colors import class_colors

if TYPE_CHECKING:
    from PIL.Image import Image

# A larger value in a mask is taken for a mistake, since each class costs a plane of every output.
_MOST_CLASSES = 4096
# Past this many unused indices in a row, a mask's values are taken for levels of grey.
_LONGEST_GAP = 60
_SCORES = {"SparseCategoricalAccuracy": "Accuracy", "IoU": "IoU", "MeanIoU": "IoU", "Dice": "F1Score"}
_SCORES |= {name: name for name in ("Precision", "Recall", "F1Score")}
_LOSSES = ("SparseCategoricalCrossentropy", "CategoricalCrossentropy", "CategoricalFocalCrossentropy", "Dice")
# Of a pixel, only the likeliest class and its chance. Outputs that are joined from tiles have this type, since all the
# chances of a large image would not fit in memory.
WINNERS = np.dtype([("class", np.uint16), ("chance", np.float32)])


class Segmentation(Task):
    """A class's index is its value in the mask, so an ignored class may lie among the others."""

    name = "segmentation"
    output_kind = "mask"
    class_dimensions = 2
    own_scores = ("iou", "accuracy")
    headline = "iou"
    takes = ("classes", "ignore_class", "class_weight", "label_smoothing")
    per_pixel = True

    @classmethod
    def claims(cls, field: Field, options: TargetOptions) -> bool:
        return isinstance(field.kind, Mask)

    def shape_needed(self, field: Field) -> str | None:
        is_plane = len(field.shape or ()) == 2 or (field.shape or ())[2:] == (1,)
        if is_plane and (field.is_integer or field.dtype == "bool"):
            return None
        return "whole numbers of [height, width, 1], as `decode: {format: mask}` gives them"

    def labels(self, field: Field) -> Sequence[Label]:
        return self.options.classes or ()

    def is_scored(self, targets: Any) -> Any:
        return targets != (-1 if self.options.ignore_class is None else self.options.ignore_class)

    def unusable(self, targets: np.ndarray, field: Field) -> tuple[int, str, str] | None:
        values, most = _planes(targets), len(self.target.classes or self.options.classes or ()) or _MOST_CLASSES
        bad = np.argwhere(((values < 0) | (values >= most)) & self.is_scored(values))
        if not len(bad):
            return None
        value = values[tuple(bad[0])]
        hint = f"If it marks unlabelled pixels, add `ignore_class: {value}`. `values` in `decode` can renumber it."
        return int(bad[0, 0]), f"{value} in places, but its classes are 0 to {most - 1}", hint

    def summary(self, targets: np.ndarray, field: Field) -> np.ndarray:
        values = _planes(targets)
        return np.bincount(values[self.is_scored(values)])

    def learn(self, summaries: Mapping[str, list[np.ndarray]], field: Field) -> Target:
        size = len(self.options.classes or ()) or max(len(part) for parts in summaries.values() for part in parts)
        totals = {split: sum(np.pad(it, (0, size - len(it))) for it in parts) for split, parts in summaries.items()}
        if np.count_nonzero(totals["train"]) < 2:
            message = f"the masks of train have fewer than two classes in '{self.field}', so there is nothing to learn"
            raise SpecError("model-mismatch", message, "Look at them with `pipe inspect --plot`.")
        used = np.flatnonzero(sum(totals.values())).tolist()
        if not self.options.classes and numbered_classes(used) <= used[-1]:
            message = f"'{self.field}' has the values {listing(list(map(str, used)), 12)}, which do not number classes"
            remedy = f"`ignore_class: {used[-1]}` if that marks unlabelled pixels"
            raise SpecError("unknown-class", message, f"List them under `values` in its `decode`, or add {remedy}.")
        return Target(self.options.classes or list(map(str, range(size))), counts=np.asarray(totals["train"]).tolist())

    def refuses(self, family: str, name: str, classes: Sequence[Label]) -> str | None:
        known = _LOSSES if family == "losses" else _SCORES
        return None if name in known else "is not for masks"

    @property
    def output_shape(self) -> tuple[int, ...]:
        return 1, 1, len(self.target.classes)

    def _pixels(self, targets: Array, dtype: str, ops: Ops) -> tuple[Array, Array]:
        """The classes, and ones of the given type where they count."""
        values = ops.asarray(targets[..., 0] if len(targets.shape) == 4 else targets, "int32")
        return values, ops.asarray(self.is_scored(values), dtype)

    def losses(self, targets: Array, outputs: Array, ops: Ops, *, training: bool = False) -> Array:
        classes, smoothing = len(self.target.classes), self._smoothing(training)
        weights = self._class_weights(balanced_weights) if training else None
        # The targets are made one-hot, so that ignored pixels can be all zeros.
        name = self._loss_name("CategoricalCrossentropy").removeprefix("Sparse")
        values, counted = self._pixels(targets, "float32", ops)
        shares = ops.one_hot(values, classes) * counted[..., None]
        if name == "Dice":
            both = ops.sum(shares * outputs, (1, 2))
            either = ops.sum(shares + outputs * counted[..., None], (1, 2))
            scales = np.ones(classes, np.float32) if weights is None else weights
            return ops.sum((1 - (2 * both + 1) / (either + 1)) * scales, -1) / ops.sum(scales)
        each = ops.loss(name)(shares * (1 - smoothing) + smoothing / classes if smoothing else shares, outputs)
        each *= counted if weights is None else ops.sum(shares * weights, -1)
        found = ops.ratio(ops.sum(each, (1, 2)), ops.sum(counted, (1, 2)))
        # A value that is no class must not pass for an unlabelled one.
        return ops.where(ops.all(ops.sum(shares, -1) == counted, (1, 2)), found, np.nan)

    def score(self, metric: str) -> Score:
        classes = len(self.target.classes)

        def counts(targets: Array, outputs: Array, ops: Ops) -> tuple[Array, ...]:
            actual, counted = self._pixels(targets, "int32", ops)
            predicted = ops.asarray(ops.argmax(outputs, -1), "int32")
            return class_counts(ops.clip(actual, 0, classes - 1), predicted, counted, classes, ops)

        return CountedScore(_SCORES[metric], classes, counts)

    def _areas(self, masks: np.ndarray) -> np.ndarray:
        """Each class's share of each mask."""
        classes = len(self.target.classes)
        counts = [np.bincount(mask[mask < classes], minlength=classes) / mask.size for mask in masks]
        return np.array(counts).reshape(len(masks), classes)

    def _present(self, masks: np.ndarray) -> list[str]:
        order = (np.argsort(-areas, kind="stable")[: np.count_nonzero(areas)] for areas in self._areas(masks))
        return [";".join(self.target.classes[index] for index in indices) for indices in order]

    def columns(self, outputs: np.ndarray) -> dict[str, Cells]:
        chances = (outputs["chance"] if outputs.dtype == WINNERS else outputs.max(-1)).mean((1, 2)).tolist()
        return {"prediction": self._present(_classes(outputs)), "probability": chances}

    def target_columns(self, targets: np.ndarray) -> dict[str, Cells]:
        return {"target": self._present(_planes(targets)) if len(targets) else []}

    def probabilities(self, outputs: np.ndarray) -> dict[str, Cells]:
        return super().probabilities(self._areas(_classes(outputs)))

    def observer(self) -> _Pixels:
        return _Pixels(self)

    def is_wrong(self, targets: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        values = _planes(targets)
        return np.asarray(((outputs.argmax(-1) != values) & self.is_scored(values)).any((1, 2)))

    def in_words(self, target: np.ndarray, output: np.ndarray) -> tuple[str, str]:
        values = _planes(target[None])[0]
        is_right = (output.argmax(-1) == values)[self.is_scored(values)]
        return "", f"{share(is_right.sum(), is_right.size)} of the pixels are right"

    def pictures(self, image: Image, target: np.ndarray, output: np.ndarray) -> dict[str, Image]:
        from pipeline_cli.modalities.image.pixels.display import with_mask

        masks = {"true": _planes(target[None])[0], "predicted": output.argmax(-1)}
        return {word: with_mask(image, mask, self.options.ignore_class) for word, mask in masks.items()}


def numbered_classes(values: Sequence[int]) -> int:
    """How many classes the ascending values of some masks stand for. Those after a long gap are none."""
    count = 0
    for value in values:
        if 0 <= value < count + _LONGEST_GAP:
            count = value + 1
    return count


def _classes(outputs: np.ndarray) -> np.ndarray:
    return outputs["class"] if outputs.dtype == WINNERS else np.asarray(outputs.argmax(-1))


def _planes(targets: np.ndarray) -> np.ndarray:
    return targets.reshape(targets.shape[:3]).astype(np.int64)


class _Pixels:
    def __init__(self, task: Segmentation) -> None:
        self._task, self._confusion = task, Counter[tuple[int, int]]()

    def add(self, positions: np.ndarray, targets: np.ndarray, outputs: np.ndarray) -> None:
        values, classes = _planes(targets), len(self._task.target.classes)
        counts = np.bincount((values * classes + outputs.argmax(-1))[self._task.is_scored(values)])
        self._confusion.update({divmod(pair, classes): int(counts[pair]) for pair in np.flatnonzero(counts).tolist()})

    def section(self) -> Section:
        names = self._task.target.classes
        counts = margins(self._confusion, len(names))
        right, predicted, actual = counts
        overlaps = list(map(share, right, predicted + actual - right))
        rows = per_class(("class", "pixels"), names, counts, {"IoU": overlaps})
        colors = dict(zip(names, class_colors(len(names)).tolist(), strict=True))
        swatches = [f"#{bytes(colors[row[0]]).hex()}" for row in rows.rows]
        matrix = confusion_matrix(self._confusion, names, as_shares=True)
        return Section("Pixels", [matrix, replace(rows, swatches=swatches)])


TASKS = (Segmentation,)
