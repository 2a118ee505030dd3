"""Scores as running totals in a graph. The totals of two sets of records add up to those of both."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol

import keras
import tensorflow as tf

from pipeline_cli.core.frameworks import Tensor

# Turns a batch's targets and outputs into what a score takes.
Shaping = Callable[[Tensor, Tensor], tuple[Tensor, ...]]
COUNTED = ("Precision", "Recall", "F1Score", "FBetaScore")
CURVES = ("AUC", "PrAUC")
# Probabilities are binned by their log-odds, so that small ones are told apart as well as middling ones.
# The outermost bins take everything past these log-odds, which is about where float32 rounds a probability to 1.
_MOST_LOG_ODDS = 16.0
# The classes share this many bins, but each gets from _FEWEST_BINS to _MOST_BINS.
_BINS_IN_ALL = 2**15
_FEWEST_BINS = 256
_MOST_BINS = 4096
# Binning takes about 50 bytes for each probability, so a batch with more than this many is binned in parts.
_PROBABILITIES_AT_ONCE = 2**17
# With no more classes than this a batch is binned whole, which saves each training step the cost of a loop.
_FEW_CLASSES = 32


class Score(Protocol):
    variables: list[Any]

    def update(self, targets: Tensor, outputs: Tensor) -> None: ...

    def result(self) -> Tensor: ...


class KerasScore:
    def __init__(self, name: str, shaping: Shaping, example: tuple[Tensor, Tensor], **arguments: Any) -> None:
        self._metric, self._shaping = getattr(keras.metrics, name)(**arguments, dtype="float32"), shaping
        # Some metrics make their variables at first use, too late for a checkpoint to be loaded into them.
        if not self._metric.variables or name == "R2Score":
            self.update(*example)
            self._metric.reset_state()
        self.variables = self._metric.variables

    def update(self, targets: Tensor, outputs: Tensor) -> None:
        self._metric.update_state(*self._shaping(targets, outputs))

    def result(self) -> Tensor:
        return tf.reduce_mean(self._metric.result())


class CountedScore:
    """Of one class, or else the mean over the classes that occur or are predicted. Keras counts each another way.

    For each class, `counting` gives how many were rightly given it, how many were given it, and how many have it.
    """

    def __init__(self, name: str, classes: int, counting: Shaping, only: int | None = None) -> None:
        self._name, self._counting, self._only = name, counting, only
        self._counts = tf.Variable(tf.zeros([3, classes], tf.float64), trainable=False)
        self.variables = [self._counts]

    def update(self, targets: Tensor, outputs: Tensor) -> None:
        self._counts.assign_add(tf.cast(tf.stack(self._counting(targets, outputs)), tf.float64))

    def result(self) -> Tensor:
        right, predicted, actual = tf.unstack(self._counts)
        if self._name == "Accuracy":
            return tf.math.divide_no_nan(tf.reduce_sum(right), tf.reduce_sum(actual))
        wholes = {"Precision": predicted, "Recall": actual, "IoU": predicted + actual - right}
        # Any other is F1.
        scores = tf.math.divide_no_nan(right, wholes.get(self._name, (predicted + actual) / 2))
        return _mean_where(scores, predicted + actual > 0, 0) if self._only is None else scores[self._only]


def counts_of(actual: Tensor, predicted: Tensor) -> tuple[Tensor, ...]:
    """From zeros and ones of [records, classes]."""
    return tuple(tf.reduce_sum(values, 0) for values in (actual * predicted, predicted, actual))


class CurveScore:
    """The area under the ROC curve, or the average precision, as a mean over the classes that it can be told for.

    `shaping` gives zeros and ones, and probabilities, each of [records, classes].
    """

    def __init__(self, name: str, classes: int, shaping: Shaping) -> None:
        self._name, self._classes, self._shaping = name, classes, shaping
        self._bins = min(_MOST_BINS, max(_FEWEST_BINS, _BINS_IN_ALL // classes))
        self._counts = tf.Variable(tf.zeros([2 * classes * self._bins], tf.float64), trainable=False)
        self.variables = [self._counts]

    def update(self, targets: Tensor, outputs: Tensor) -> None:
        if self._classes <= _FEW_CLASSES:
            self._count(targets, outputs)
            return
        rows = max(1, _PROBABILITIES_AT_ONCE // self._classes)

        def count_part(start: Tensor) -> list[Tensor]:
            self._count(targets[start : start + rows], outputs[start : start + rows])
            return [start + rows]

        tf.while_loop(lambda start: start < tf.shape(outputs)[0], count_part, [tf.constant(0)], parallel_iterations=1)

    def _count(self, targets: Tensor, outputs: Tensor) -> None:
        actual, chances = self._shaping(targets, outputs)
        chances = tf.where(tf.math.is_nan(chances), 0.0, chances)
        places = (tf.math.log1p(-chances) - tf.math.log(chances)) / (2 * _MOST_LOG_ODDS) + 0.5
        bins = tf.cast(tf.clip_by_value(places * self._bins, 0, self._bins - 1), tf.int32)
        cells = tf.reshape((tf.range(tf.shape(bins)[1]) * 2 + tf.cast(actual, tf.int32)) * self._bins + bins, [-1, 1])
        self._counts.scatter_nd_add(cells, tf.ones(tf.shape(cells)[:1], tf.float64))

    def result(self) -> Tensor:
        # The likeliest come first.
        without, having = tf.unstack(tf.reshape(self._counts, [-1, 2, self._bins]), axis=1)
        found, lacking, total = tf.cumsum(having, 1), tf.reduce_sum(without, 1), tf.reduce_sum(having, 1)
        if self._name == "PrAUC":
            precisions = tf.math.divide_no_nan(found, found + tf.cumsum(without, 1))
            return _mean_where(tf.reduce_sum(having * precisions, 1) / total, total > 0, 0)
        pairs = tf.reduce_sum(without * (found - having / 2), 1)
        return _mean_where(pairs / (total * lacking), total * lacking > 0, 0.5)


def _mean_where(values: Tensor, is_counted: Tensor, otherwise: float) -> Tensor:
    count = tf.reduce_sum(tf.cast(is_counted, tf.float64))
    total = tf.reduce_sum(tf.where(is_counted, values, tf.zeros_like(values)))
    return tf.where(count > 0, tf.math.divide_no_nan(total, count), tf.constant(otherwise, tf.float64))
