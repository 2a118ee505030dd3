"""Lays a batch's features side by side, as the one float32 matrix that the trees split on."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from pipeline_cli.core.fields import Field
from pipeline_cli.learning.learners.trees.effects import bag_of, learn_effects

# A category is given by its effects if it has more classes than this, with few records for each, or very many classes.
_FEW_CLASSES = 16
_FEW_RECORDS_PER_CLASS = 100
_MANY_CLASSES = 255
_DECIMALS = 6  # of an effect, which keeps the model's file small
_RECORDS_FOR_MEDIANS = 20_000  # more would hardly move one


@dataclass(frozen=True)
class Feature:
    """How one feature becomes columns. Model files hold this, so its keys must stay."""

    name: str
    # Of one record, with None for the length of a text.
    shape: Sequence[int | None]
    # For a category or a text, how many ids train has. Any other id is unknown.
    ids: int | None = None
    # For a text, the id that pads it.
    blank: int | None = None
    # For each id, its effect on each signal of the targets. The columns are their sums, and then a text's length.
    effects: np.ndarray | None = None
    # For each column that had no gap in train, its median, which takes the place of one. NaN for the others.
    fills: np.ndarray | None = None

    @classmethod
    def of(cls, name: str, field: Field) -> Feature:
        if field.kind.holds_ids:
            return cls(name, [None], getattr(field.kind, "vocabulary", None), int(field.kind.blank))
        is_category = field.classes is not None and not (field.one_hot or field.multi_hot)
        return cls(name, field.sizes, len(field.classes or ()) if is_category else None)

    @property
    def is_text(self) -> bool:
        return self.blank is not None

    @property
    def is_categorical(self) -> bool:
        """Whether trees split it into sets of ids. Two classes are split as well, and faster, as numbers."""
        return self.effects is None and (self.ids or 0) > 2

    @property
    def width(self) -> int:
        if self.effects is None:
            return math.prod(size or 1 for size in self.shape)
        return self.effects.shape[1] + self.is_text

    def bag(self, ids: np.ndarray) -> sparse.csr_array:
        return bag_of(ids.reshape(len(ids), -1), -1 if self.blank is None else self.blank, self.ids or 0)

    def lengths(self, ids: np.ndarray) -> np.ndarray:
        return np.asarray((ids != self.blank).sum(1, keepdims=True))

    def stored(self) -> dict[str, Any]:
        """As plain values."""
        values = {key: value for key, value in vars(self).items() if value is not None}
        return {key: value.tolist() if isinstance(value, np.ndarray) else value for key, value in values.items()}

    @classmethod
    def restored(cls, stored: Mapping[str, Any]) -> Feature:
        arrays = {key: np.array(stored[key]) for key in ("effects", "fills") if key in stored}
        return cls(**{**stored, **arrays})


class Columns:
    """The matrix of some fitted features."""

    def __init__(self, features: Sequence[Feature]) -> None:
        self.features = features
        ends = np.cumsum([feature.width for feature in features]).tolist()
        self.width = ends[-1]
        self.places = {it.name: slice(end - it.width, end) for it, end in zip(features, ends, strict=True)}
        # A value that is not below its limit in size counts as a gap: an unknown category, an infinity or NaN.
        self.limits, self.fills = np.full(self.width, np.inf, np.float32), np.full(self.width, np.nan, np.float32)
        self.categorical: list[int] = []
        for feature, place in zip(features, self.places.values(), strict=True):
            if feature.ids is not None and feature.effects is None:
                self.limits[place] = feature.ids
            if feature.fills is not None:
                self.fills[place] = feature.fills
            if feature.is_categorical:
                self.categorical += range(place.start, place.stop)

    @np.errstate(over="ignore")
    def matrix(self, batch: Mapping[str, np.ndarray]) -> np.ndarray:
        matrix = np.empty((len(batch[self.features[0].name]), self.width), np.float32)
        for feature in self.features:
            values = batch[feature.name]
            if feature.is_text:
                values = np.hstack([feature.bag(values) @ feature.effects, feature.lengths(values)])
            elif feature.effects is not None:
                values = feature.effects.take(values, 0, mode="clip") * (values < len(feature.effects))[:, None]
            matrix[:, self.places[feature.name]] = values.reshape(len(matrix), feature.width)
        return self.with_gaps(matrix)

    def with_gaps(self, matrix: np.ndarray) -> np.ndarray:
        """Changes the matrix in place."""
        np.copyto(matrix, self.fills, where=~(abs(matrix) < self.limits))
        return matrix


class ColumnFitter:
    """Gathers the features of train batch by batch, and then learns their columns."""

    def __init__(self, fields: Mapping[str, Field]) -> None:
        self._features = [Feature.of(name, field) for name, field in fields.items()]
        self._batches: dict[str, list[Any]] = {name: [] for name in fields}

    @np.errstate(over="ignore")
    def add(self, batch: Mapping[str, np.ndarray]) -> None:
        for feature in self._features:
            values = batch[feature.name]
            if feature.is_text:
                self._batches[feature.name].append((feature.bag(values), feature.lengths(values)))
            else:
                self._batches[feature.name].append(values.reshape(len(values), -1).astype(np.float32))

    def needs_effects(self, records: int) -> bool:
        return any(_needs_effects(feature, records) for feature in self._features)

    def fit(self, signals: np.ndarray, weights: np.ndarray, parts: np.ndarray) -> tuple[Columns, np.ndarray]:
        """The columns, and the matrix of train. `signals` stand for the targets, and `parts` are the inner folds'."""
        widths = [
            signals.shape[1] + it.is_text if _needs_effects(it, len(parts)) else it.width for it in self._features
        ]
        matrix, fitted = np.empty((len(parts), sum(widths)), np.float32, order="F"), []
        for feature, columns in zip(self._features, np.split(matrix, np.cumsum(widths)[:-1], 1), strict=True):
            batches = self._batches.pop(feature.name)
            if not _needs_effects(feature, len(parts)):
                np.concatenate(batches, out=columns)
                fitted.append(feature if feature.is_categorical else replace(feature, fills=_fills(columns)))
                continue
            if feature.is_text:
                bags, lengths = zip(*batches, strict=True)
                bag, columns[:, -1:] = sparse.vstack(bags, "csr"), np.concatenate(lengths)
            else:
                bag = feature.bag(np.concatenate(batches).astype(np.int64))
            effects, sums = learn_effects(bag, signals, weights, parts, is_text=feature.is_text)
            columns[:, : signals.shape[1]] = sums
            fitted.append(replace(feature, effects=effects.round(_DECIMALS)))
        layout = Columns(fitted)
        return layout, layout.with_gaps(matrix)


def _needs_effects(feature: Feature, records: int) -> bool:
    if feature.is_text or feature.shape or feature.ids is None:
        return feature.is_text
    return feature.ids > max(_FEW_CLASSES, min(_MANY_CLASSES, records / _FEW_RECORDS_PER_CLASS))


def _fills(columns: np.ndarray) -> np.ndarray:
    """LightGBM learns which way a gap goes. Where it saw none, it would take one for 0."""
    sample = np.sort(columns[:: len(columns) // _RECORDS_FOR_MEDIANS + 1], 0)
    return np.where(np.isfinite(columns).all(0), sample[len(sample) // 2], np.nan)
