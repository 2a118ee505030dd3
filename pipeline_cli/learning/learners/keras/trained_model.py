"""A trained Keras model behind the learner's interface: it loads, predicts and saves."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from pipeline_cli.adapters.tensorflow.devices import Placement
from pipeline_cli.adapters.tensorflow.failures import explaining
from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.compiler.spec.models import Model, Python
from pipeline_cli.core.diagnostics import PipeError, refusal
from pipeline_cli.core.frameworks import Tensor, has_pretrained
from pipeline_cli.core.wording import install_hint
from pipeline_cli.engine.engine import Engine
from pipeline_cli.learning.learner import Divide, ScoredBatch, TrainedModel
from pipeline_cli.learning.learners.keras.feed import Feed
from pipeline_cli.learning.learners.keras.models.building import named_outputs
from pipeline_cli.learning.tasks.base import Task
from pipeline_cli.steps.blocks import POSITION_MASK, Record
from pipeline_cli.steps.computed.user_code import describe_failure, load_function


def load_network(path: Path, options: Model | None) -> keras.Model:
    try:
        if isinstance(options, Python):
            # Importing it registers any layers of its own.
            load_function(options.function, options.folder)
        return keras.models.load_model(path, compile=False)
    except Exception as error:
        if options and options.backbone and not has_pretrained():
            message = "this model's pretrained network needs another library"
            raise refusal("missing-library", message, path, hint=install_hint("pretrained")) from None
        raise refusal("bad-run", f"the model cannot be loaded: {describe_failure(error)}", path) from None


class KerasModel(TrainedModel):
    """Runs `network`, a Keras model with one input for each feature, on the devices of `placement`."""

    def __init__(self, network: keras.Model, tasks: Sequence[Task], placement: Placement) -> None:
        self.network, self.tasks, self.placement = network, tasks, placement
        self._input_shapes = {name: tuple(tensor.shape) for name, tensor in network.input.items()}
        self._traced = tf.function(self._outputs, autograph=False, reduce_retracing=True)

    def _outputs(self, features: Record) -> Record:
        return named_outputs(self.network(features, training=False), self.tasks)

    def predict(self, features: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        with explaining():
            return _as_arrays(self._traced({name: tf.constant(values) for name, values in features.items()}))

    def save(self, path: Path) -> None:
        self.network.save(path)

    def predict_plan(self, engine: Engine, plan: Plan, divide: Divide) -> Iterator[ScoredBatch]:
        """Feeds the model through tf.data, which leaves the last steps to its device and regroups small records."""
        feed = Feed(engine, plan, divide, self.placement, scoring=True)
        forward = tf.function(
            lambda features, _, keys: self._outputs(feed.widened(features, keys)),
            autograph=False,
            input_signature=feed.element_spec,
        )
        with explaining():
            for features, targets, keys in feed.one_pass():
                positions = keys.numpy() & POSITION_MASK
                self._check_shapes(plan, features, int(positions[0]))
                yield ScoredBatch(
                    positions, features, _as_arrays(targets), _as_arrays(forward(features, targets, keys))
                )

    def _check_shapes(self, plan: Plan, features: Record, position: int) -> None:
        for name, expected in self._input_shapes.items():
            found = features[name].shape
            if not tf.TensorShape(expected).is_compatible_with(found):
                message = f"'{name}' is {list(found[1:])}, but the model takes {list(expected[1:])}"
                raise PipeError(plan.table.fault(position, "shape-mismatch", message))


def _as_arrays(tensors: Mapping[str, Tensor]) -> dict[str, np.ndarray]:
    return {name: tensor.numpy() for name, tensor in tensors.items()}
