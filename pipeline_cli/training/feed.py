"""A split as batches for the model."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from pipeline_cli.plan.plan import Plan
from pipeline_cli.runtime.devices import Placement
from pipeline_cli.runtime.engine import Engine
from pipeline_cli.runtime.maps import run_node
from pipeline_cli.transforms.base import KEY, Record

# Small records are scored many at a time, whatever the training batch.
_SCORING_RECORDS, _SMALL_RECORD_BYTES = 4096, 2048


class Feed:
    """Gives (features, ..., keys). `finish` makes the tuple's first items from a record."""

    def __init__(
        self,
        engine: Engine,
        plan: Plan,
        finish: Callable[[Record], tuple[Any, ...]],
        placement: Placement,
        *,
        scoring: bool = False,
        optimize: bool = True,
    ) -> None:
        self.plan, self.log, self._placement = plan, engine.log, placement
        self._epochs: Iterator[int] = itertools.count()
        self._passes: Iterator[Any] | None = None
        self._lowering = engine.lowering(plan, optimize=optimize, for_model=True)
        self._dataset = self._lowering.dataset(
            lambda: next(self._epochs), lambda record: (*finish(record), record[KEY])
        )
        fields = plan.result.schema.fields.values()
        if scoring and all(it.is_static for it in fields) and sum(it.nbytes for it in fields) <= _SMALL_RECORD_BYTES:
            self._dataset = self._dataset.rebatch(_SCORING_RECORDS)

    @property
    def element_spec(self) -> Any:
        return self._dataset.element_spec

    def once(self, epoch: int = 0, skip: int = 0) -> Iterator[Any]:
        """One pass. Only the newest iterator of a feed may be read."""
        self._epochs = itertools.repeat(epoch)
        return iter(self._placement.feeding(self._dataset.skip(skip)))

    def onwards(self, epoch: int, skip: int) -> Iterator[Any]:
        """Pass after pass. Making an iterator can take as long as a small table's whole epoch."""
        self._epochs = itertools.count(epoch)
        return iter(self._placement.feeding(self._dataset.repeat().skip(skip)))

    def again(self) -> Iterator[Any]:
        """Epoch 0, from one iterator for all calls, in which an empty batch ends each pass."""
        if self._passes is None:
            specs, self._epochs = self.element_spec, itertools.repeat(0)
            empty = tf.nest.map_structure(lambda it: tf.zeros([0, *(n or 0 for n in it.shape[1:])], it.dtype), specs)
            marked = self._dataset.concatenate(tf.data.Dataset.from_tensors(empty))
            self._passes = iter(self._placement.feeding(marked.repeat()))
        return itertools.takewhile(lambda batch: len(batch[-1]), self._passes)

    def widened(self, features: Record, keys: Any) -> Record:
        """Runs the steps that were left to the model's device."""
        record = features | {KEY: keys}
        for node in self._lowering.plan.on_device:
            record = run_node(node, record, self._lowering)
        return {name: record[name] for name in features}
