"""Precision, recall and F1 of the class that is predicted, which Keras's own metrics each count in another way."""

from __future__ import annotations

import tensorflow as tf

from pipeline_cli.frameworks import Tensor

CLASS_SCORES = ("Precision", "Recall", "F1Score", "FBetaScore")


class SparseClassScore:
    """Of the second of two classes, or else the mean over the classes that occur or are predicted."""

    def __init__(self, name: str, classes: int) -> None:
        self._name, self._classes = name, classes
        # For each class: the records rightly given it, all that were given it, and all that have it.
        self._counts = tf.Variable(tf.zeros([3, classes], tf.float64), trainable=False)
        self.variables = [self._counts]

    def update_state(self, targets: Tensor, outputs: Tensor) -> None:
        real, said = (tf.one_hot(values, self._classes) for values in (targets, tf.argmax(outputs, -1)))
        self._counts.assign_add(tf.cast(tf.reduce_sum([real * said, said, real], 1), tf.float64))

    def result(self) -> Tensor:
        right, said, real = tf.unstack(self._counts)
        whole = {"Precision": said, "Recall": real}.get(self._name, (said + real) / 2)
        scores = tf.math.divide_no_nan(right, whole)
        return scores[1] if self._classes == 2 else tf.reduce_mean(scores[said + real > 0])

    def reset_state(self) -> None:
        self._counts.assign(tf.zeros_like(self._counts))
