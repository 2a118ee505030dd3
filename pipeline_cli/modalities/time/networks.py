"""How windows of rows enter a Keras model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pipeline_cli.core.fields import Field
from pipeline_cli.core.frameworks import Tensor
from pipeline_cli.learning.learners.keras.models.networks import FeatureNetwork, Inputs
from pipeline_cli.modalities.time.steps.scale_window import MOST_LAGS


class WindowNetwork(FeatureNetwork):
    """Dense models start from a linear forecast. Other models take the windows as the channels of one sequence."""

    noun = "a window"
    model_types = ("cnn",)

    def takes(self, field: Field) -> bool:
        return field.over_rows

    def for_layers(self, inputs: Inputs, layers: Sequence[Mapping[str, Any]]) -> list[Tensor]:
        """The longest windows as one [rows, channels]. Shorter ones hold what is known of the horizon."""
        from keras.layers import Reshape

        from pipeline_cli.learning.learners.keras.models.parts import as_float32, joined
        from pipeline_cli.learning.learners.keras.models.tables import category

        rows, channels = max((it.field.sizes[0] for it in inputs.left.values() if self.takes(it.field)), default=0), []
        for _, window, field in inputs.take(lambda field: self.takes(field) and field.sizes[0] == rows):
            is_category = field.classes is not None and not field.multi_hot
            values = category(window, field) if is_category else as_float32(window)
            channels.append(Reshape((rows, -1))(values))
        return [joined(channels)] if channels else []

    def for_cnn(self, inputs: Inputs, filters: Sequence[int] | None, kernel_size: int) -> list[Tensor]:
        from pipeline_cli.learning.learners.keras.models.parts import SEQUENCE_FILTERS, convolved, flat

        sequences = [] if inputs.main else self.for_layers(inputs, [])
        return [flat(convolved(rows, filters or SEQUENCE_FILTERS, kernel_size)) for rows in sequences]

    def for_levels(self, inputs: Inputs) -> list[Tensor]:
        """A target whose own past is a feature is learnt as what a linear forecast from that leaves over.

        `scale_window` gives one itself, so this is for the windows that a spec prepares in its own way.
        """
        from keras import layers, ops

        from pipeline_cli.learning.learners.keras.models.parts import as_float32

        vectors = []
        for task in inputs.tasks:
            past = inputs.left.get(task.field.removesuffix("_next"))
            if task.has_classes or task.unit_fields or past is None or past.name == task.field:
                continue
            if self.takes(past.field) and past.field.classes is None and len(past.field.sizes) == 1:
                windows, targets = map(np.concatenate, inputs.sample([past.name, task.field]).values())
                standard = (targets.reshape(len(targets), -1) - task.target.mean) / task.target.deviation
                is_finite = np.isfinite(windows).all(1)
                window = as_float32(inputs.left.pop(past.name).tensor)
                forecast = layers.Dense(standard.shape[1], trainable=False, dtype="float32")
                inputs.levels[task.field] = forecast(window)
                forecast.set_weights(_autoregression(windows[is_finite], standard[is_finite]))
                mean = ops.mean(window, 1, keepdims=True)
                vectors += [layers.Subtract(dtype="float32")([window, mean]), mean]
        return vectors


def _autoregression(windows: np.ndarray, targets: np.ndarray) -> list[np.ndarray]:
    """The kernel and bias of the best linear forecast. It holds at levels that train never had, unlike a network."""
    size, last = windows.shape[1], windows[:, -1:].astype(np.float64)
    lags = min(size, MOST_LAGS)
    given = np.concatenate([windows[:, -lags:-1] - last, last, np.ones_like(last)], 1)
    products = given.T @ given
    # With few records, it stays near to the last value.
    ridge = np.diag([np.trace(products[:-2, :-2]) / len(given)] * (lags - 1) + [0, 0])
    *changes, level, bias = np.linalg.lstsq(products + ridge, given.T @ targets)[0]
    kernel = np.zeros((size, targets.shape[1]))
    kernel[-lags:] = [*changes, level - sum(changes)]
    return [kernel, bias]


NETWORKS = [WindowNetwork()]
