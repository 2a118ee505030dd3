"""Takes gradient steps on several devices or machines.

Replicas only work out gradients. Those are summed, and then one plain optimiser on each machine takes them.
Inside a replica, Keras would clip them and look for overflow before they are summed, and cannot accumulate them.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from pipeline_cli.adapters.tensorflow.cluster.team import Team
from pipeline_cli.adapters.tensorflow.devices import Placement
from pipeline_cli.core.frameworks import Tensor
from pipeline_cli.engine.loader.ranks import CHECKSUM, SHARE
from pipeline_cli.learning.learners.keras.fitting.stepper import Stepper, StepSetup, StepsTaken
from pipeline_cli.learning.training.agreement import check_batch
from pipeline_cli.steps.blocks import Record


class ReplicatedStepper(Stepper):
    """A stepper that divides each batch among the devices, and sums their gradients."""

    def __init__(self, setup: StepSetup, placement: Placement, strategy: tf.distribute.Strategy) -> None:
        super().__init__(setup, list(map(_plain_copy, setup.variables)) if placement.mirrored else None)
        self._placement, self._strategy = placement, strategy
        # A replicated step cannot be inside a graph's loop.
        self._loop = self._steps
        self._traced = tf.function(self._replicated_step, autograph=False, input_signature=self.feed.element_spec)

    def run(self, batches: Iterator[Any], most: int) -> StepsTaken:
        if self._placement.mirrored:
            _assign(self._updated, self._setup.variables)
        machines = self._placement.machines
        if machines is None:
            return super().run(batches, most)
        if not machines.team.is_chief:
            # The chief's totals hold those of all the steps so far.
            self.objective.reset()
        is_counted = self.feed.plan.result.count.exact
        steps = super().run(batches if is_counted else _agreed(machines.team, batches), most)
        machines.add_up(self.objective.variables)
        # The time decides how many steps come next, so all must have the same.
        [times] = machines.summed([np.array([steps.seconds, steps.waited]) / machines.rank.count])
        return StepsTaken(steps.taken, *times.tolist())

    @property
    def last_key(self) -> int | None:
        return None if self._placement.machines else super().last_key

    def take_averages(self) -> None:
        super().take_averages()
        if self._is_averaging and self._placement.mirrored:
            _assign(self._setup.variables, self._updated)

    def _step(self, features: Record, targets: Record, keys: Tensor) -> None:
        self._traced(features, targets, keys)

    def _replicated_step(self, features: Record, targets: Record, keys: Tensor) -> None:
        strategy, devices = self._strategy, len(self._placement.devices)
        size, shares = tf.size(keys), self._shares(targets, keys)
        each = -(-size // devices)
        # One record's part of the whole batch. It is 0 on a machine that has none of this batch.
        one_record = targets[SHARE][0] if SHARE in targets else 1 / tf.cast(size, tf.float32)

        def part(context: Any) -> tuple[Any, ...]:
            # A device with no record of its own gets one that counts for nothing, since an empty batch gives NaN.
            start = context.replica_id_in_sync_group % devices * each
            rows = slice(tf.minimum(start, size - 1), start + each)
            taken = tf.nest.map_structure(lambda values: values[rows], (features, targets, keys))
            counts = tf.cast(start < size, tf.float32)
            return *taken, shares[rows] * counts, tf.cast(tf.size(keys[rows]), tf.float32) * one_record * counts

        results = strategy.run(self._in_replica, strategy.experimental_distribute_values_from_function(part))
        by_device = strategy.experimental_local_results(results)
        _, loss, gradients = by_device[0]
        with tf.device(self._placement.devices[0]):
            self._compiled(self._apply)(gradients)
        if self._placement.mirrored:
            _assign(self._setup.variables, self._updated)
        outputs = {name: tf.concat([it[0][name] for it in by_device], 0)[:size] for name in by_device[0][0]}
        record = functools.partial(self.objective.record, targets, outputs, loss)
        tf.cond(one_record > 0, record, lambda: None)

    def _in_replica(
        self, features: Record, targets: Record, keys: Tensor, shares: Tensor, part: Tensor
    ) -> tuple[Any, ...]:
        """Its own outputs, and the loss and the gradients of the whole batch."""
        outputs, loss, gradients = self._compiled(self._gradients)(
            self.feed.widened(features, keys), targets, shares, part
        )
        present = [it for it in gradients if it is not None]
        loss, *sums = tf.distribute.get_replica_context().all_reduce("SUM", [loss, *present])
        return outputs, loss, [None if it is None else sums.pop(0) for it in gradients]


def _agreed(team: Team, batches: Iterator[Any]) -> Iterator[Any]:
    """Checks that all machines have parts of the same batch, and that their passes end together."""
    while True:
        batch = next(batches, None)
        check_batch(team, None if batch is None else int(batch[1][CHECKSUM][0]))
        if batch is None:
            return
        yield batch


def _plain_copy(variable: keras.Variable) -> keras.Variable:
    """With its path, by which some optimisers tell layers apart."""
    with contextlib.ExitStack() as scopes:
        for name in variable.path.split("/")[:-1]:
            scopes.enter_context(keras.name_scope(name))
        copy = keras.Variable(variable.numpy(), dtype=variable.dtype, name=variable.name)
    copy.constraint = variable.constraint
    return copy


def _assign(variables: Sequence[Any], others: Sequence[Any]) -> None:
    for variable, other in zip(variables, others, strict=True):
        variable.assign(other.value.read_value())
