"""A trained Keras model behind the learner's interface: it loads, predicts and saves."""

from __future__ import annotations

import collections
import functools
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from pipeline_cli.adapters.tensorflow.devices import Placement
from pipeline_cli.adapters.tensorflow.failures import explaining
from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.compiler.spec.models import Model
from pipeline_cli.core.diagnostics import refusal
from pipeline_cli.core.frameworks import Tensor, has_pretrained
from pipeline_cli.core.wording import install_hint
from pipeline_cli.engine.engine import Engine
from pipeline_cli.learning.learner import Divide, ScoredBatch, TrainedModel
from pipeline_cli.learning.learners.keras.feed import Feed
from pipeline_cli.learning.learners.keras.models.building import named_outputs
from pipeline_cli.learning.learners.keras.objective import Objective, tensor_losses
from pipeline_cli.learning.scoring.scorer import refuse_if_empty, with_finite_losses
from pipeline_cli.learning.tasks.base import Task, total_loss
from pipeline_cli.steps.blocks import POSITION_MASK, Record
from pipeline_cli.steps.computed.user_code import describe_failure, load_function


def load_network(path: Path, options: Model | None) -> keras.Model:
    try:
        if options and options.user_function:
            # Importing it registers any layers of its own.
            load_function(*options.user_function)
        return keras.models.load_model(path, compile=False)
    except Exception as error:
        if options and options.backbone and not has_pretrained():
            message = "this model's pretrained network needs another library"
            raise refusal("missing-library", message, path, hint=install_hint("pretrained")) from None
        raise refusal("bad-run", f"the model cannot be loaded: {describe_failure(error)}", path) from None


class ForwardPass:
    """Runs a network over a feed. With an objective, it also keeps the scores on the network's device."""

    def __init__(
        self, network: keras.Model, tasks: Sequence[Task], feed: Feed, objective: Objective | None = None
    ) -> None:
        self.feed, self._tasks, self._objective = feed, tasks, objective

        def forward(features: Record, targets: Record, keys: Tensor) -> tuple[Record, Record]:
            outputs = named_outputs(network(feed.widened(features, keys), training=False), tasks)
            # Here a loss is taken from logits, which keeps it exact for a sure mistake.
            losses = tensor_losses(tasks, targets, outputs) if targets else {}
            if objective:
                objective.record(targets, outputs, tf.reduce_mean(tf.cast(total_loss(tasks, losses), tf.float64)))
            return outputs, losses

        self._forward = tf.function(forward, autograph=False, input_signature=feed.element_spec)

    def batches(self, check: Callable[[Record, int], None] | None = None) -> Iterator[ScoredBatch]:
        """Of epoch 0. `check` sees each batch's features and first position before the network does."""
        with explaining():
            for features, targets, keys in self.feed.first_epoch() if self._objective else self.feed.one_pass():
                positions = keys.numpy() & POSITION_MASK
                if check:
                    check(features, int(positions[0]))
                with self.feed.placement.scope():
                    outputs, losses = self._forward(features, targets, keys)
                yield ScoredBatch(positions, features, *map(_as_arrays, (targets, outputs, losses)))

    def scores(self) -> dict[str, float]:
        """With several machines, each feed has a part of the split, and all get the scores of the whole."""
        objective, machines = self._objective, self.feed.placement.machines
        assert objective is not None
        objective.reset()
        collections.deque(with_finite_losses(self.batches(), self.feed.plan, self._tasks), 0)
        if machines:
            machines.add_up(objective.variables)
        refuse_if_empty(self.feed.plan, int(objective.totals[1]))
        return objective.results()


class KerasModel(TrainedModel):
    """Runs `network`, a Keras model with one input for each feature, on the devices of `placement`."""

    def __init__(
        self, network: keras.Model, tasks: Sequence[Task], placement: Placement, passes: Sequence[ForwardPass] = ()
    ) -> None:
        """Training gives the `passes` that it has made already, so that they need not be traced again."""
        self.network, self.tasks, self.placement, self._passes = network, tasks, placement, passes
        self._inputs = dict(network.input)
        self.shapes = {name: tensor.shape[1:] for name, tensor in self._inputs.items()}
        self._dtypes = {name: tf.as_dtype(tensor.dtype) for name, tensor in self._inputs.items()}
        self._tracing = threading.Lock()
        self._graph: Callable[[list[Tensor]], Record] | None = None

    def predict(self, features: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        if message := self.shape_mismatch(features):
            raise refusal("shape-mismatch", message)
        with self._tracing:
            graph = self._graph = self._graph or self._traced()
        with explaining():
            return _as_arrays(graph([tf.constant(features[name], dtype) for name, dtype in self._dtypes.items()]))

    def _traced(self) -> Callable[[list[Tensor]], Record]:
        """One graph for every size of batch and every length. It takes the features in a row, which is quickest."""

        def forward(*values: Tensor) -> Record:
            with self.placement.scope():
                outputs = self.network(dict(zip(self._inputs, values, strict=True)), training=False)
            return named_outputs(outputs, self.tasks)

        signature = [tf.TensorSpec([None, *it.shape[1:]], it.dtype) for it in self._inputs.values()]
        graph = tf.function(forward, autograph=False).get_concrete_function(*signature)
        # `graph(...)` would check each tensor against the signature again, which takes longer than a small model.
        return lambda values: graph.inference_fn.call_preflattened([*values, *graph.captured_inputs])

    def save(self, path: Path) -> None:
        self.network.save(path)

    def predict_plan(self, engine: Engine, plan: Plan, divide: Divide) -> Iterator[ScoredBatch]:
        """Feeds the model through tf.data, which leaves the last steps to its device and regroups small records."""
        forward = next((it for it in self._passes if it.feed.plan is plan), None)
        if forward is None:
            forward = ForwardPass(self.network, self.tasks, Feed(engine, plan, divide, self.placement, scoring=True))
        return forward.batches(functools.partial(self.check_shapes, plan))


def _as_arrays(tensors: Mapping[str, Tensor]) -> dict[str, np.ndarray]:
    return {name: tensor.numpy() for name, tensor in tensors.items()}
