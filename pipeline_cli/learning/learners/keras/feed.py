"""Feeds a split's batches to a Keras model, as a tf.data.Dataset."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from pipeline_cli.adapters.tensorflow.datasets import dataset_of, map_on_reader_thread, tensors
from pipeline_cli.adapters.tensorflow.devices import Placement
from pipeline_cli.adapters.tensorflow.forms.nodes import in_graph
from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.engine.engine import Engine
from pipeline_cli.engine.loader.ranks import Rank
from pipeline_cli.engine.order import Place
from pipeline_cli.learning.learner import Divide
from pipeline_cli.learning.padding import paddings_to_trim
from pipeline_cli.learning.small_records import SMALL_RECORDS_AT_ONCE, is_small_record
from pipeline_cli.steps.blocks import KEY, Record


class Feed:
    """The batches of one plan as tensors. Each is (features, targets, keys), of which `divide` makes the first two."""

    def __init__(
        self,
        engine: Engine,
        plan: Plan,
        divide: Divide,
        placement: Placement,
        *,
        scoring: bool = False,
        optimize: bool = True,
        rank: Rank | None = None,
    ) -> None:
        """With a rank it gives that machine's parts, whose records have a SHARE."""
        self.plan, self.placement = plan, placement
        self._places: Iterator[Place] = iter(())
        self._passes: Iterator[Any] | None = None
        program = engine.program(plan, optimize=optimize, for_model=True)
        self._on_device = program.plan.on_device
        parts = functools.partial(rank.blocks, program, in_step=not scoring) if rank else None
        self._dataset = dataset_of(
            program,
            lambda: next(self._places),
            lambda record: (*divide(record, tensors), record[KEY]),
            whole=False,
            parts=parts,
        )
        fields = plan.result.schema.fields
        document = engine.planner.spec.document
        # XLA compiles anew for each length.
        self._paddings = paddings_to_trim(document, fields) if scoring or not document.runtime.xla else {}
        if scoring and is_small_record(fields.values()):
            self._dataset = map_on_reader_thread(self._dataset, _copied).rebatch(SMALL_RECORDS_AT_ONCE)

    @property
    def element_spec(self) -> Any:
        return self._dataset.element_spec

    def one_pass(self, place: Place | None = None) -> Iterator[Any]:
        """One pass. Only the newest iterator of a feed may be read."""
        self._places = itertools.repeat(place or Place())
        return iter(self.placement.feeding(self._dataset))

    def passes_from(self, place: Place) -> Iterator[Any]:
        """Pass after pass. Making an iterator can take as long as a small table's whole epoch."""
        self._places = itertools.chain([place], map(Place, itertools.count(place.epoch + 1)))
        return iter(self.placement.feeding(self._dataset.repeat()))

    def first_epoch(self) -> Iterator[Any]:
        """Epoch 0, from one iterator for all calls, in which an empty batch ends each pass."""
        if self._passes is None:
            self._places = itertools.repeat(Place())
            empty = tf.nest.map_structure(_empty_batch, self.element_spec)
            marked = self._dataset.concatenate(tf.data.Dataset.from_tensors(empty))
            self._passes = iter(self.placement.feeding(marked.repeat()))
        return itertools.takewhile(lambda batch: len(batch[-1]), self._passes)

    def widened(self, features: Record, keys: Any) -> Record:
        """Runs the steps that were left to the model's device, and cuts the padding that all sequences have."""
        record = in_graph(self._on_device, features | {KEY: keys}, self.plan.seed)
        for name, padding in self._paddings.items():
            if name in features:
                record[name] = _trimmed(record[name], padding)
        return {name: record[name] for name in features}


def _copied(*batch: Any) -> Any:
    """`rebatch` logs an error for each tensor that is a slice, which floods a program that started TensorFlow."""
    return tf.nest.map_structure(lambda tensor: tf.raw_ops.DeepCopy(x=tensor), batch)


def _empty_batch(spec: tf.TensorSpec) -> Any:
    return tf.zeros([0, *(size or 0 for size in spec.shape[1:])], spec.dtype)


def _trimmed(ids: Any, padding: float) -> Any:
    """Up to the last column that any sequence uses, and at least one."""
    is_used = tf.cast(tf.reduce_any(ids != padding, 0), tf.int32)
    return ids[:, : tf.reduce_max(tf.concat([[1], is_used * tf.range(1, tf.size(is_used) + 1)], 0))]
