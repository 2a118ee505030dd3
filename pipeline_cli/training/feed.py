"""A split as batches for the model."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from pipeline_cli.engine.engine import Engine
from pipeline_cli.engine.loading.ranks import Rank
from pipeline_cli.engine.order import Place
from pipeline_cli.plan.plan import Plan
from pipeline_cli.runtime.datasets import dataset_of, tensors
from pipeline_cli.runtime.devices import Placement
from pipeline_cli.training.serving.nodes import in_graph
from pipeline_cli.transforms.blocks import KEY, Record

# Small records are scored many at a time, whatever the training batch.
_SCORING_RECORDS, _SMALL_RECORD_BYTES = 4096, 2048


class Feed:
    """Gives (features, ..., keys). `finish` makes the first items from a record and NumPy's like for tensors."""

    def __init__(
        self,
        engine: Engine,
        plan: Plan,
        finish: Callable[[Record, Any], tuple[Any, ...]],
        placement: Placement,
        *,
        scoring: bool = False,
        optimize: bool = True,
        rank: Rank | None = None,
    ) -> None:
        """With a rank it gives that machine's parts, whose records have a SHARE."""
        self.plan, self._placement = plan, placement
        self._places: Iterator[Place] = iter(())
        self._passes: Iterator[Any] | None = None
        program = engine.program(plan, optimize=optimize, for_model=True)
        self._on_device = program.plan.on_device
        parts = rank and functools.partial(rank.blocks, program, in_step=not scoring)
        self._dataset = dataset_of(
            program,
            lambda: next(self._places),
            lambda record: (*finish(record, tensors), record[KEY]),
            whole=False,
            parts=parts,
        )
        document = engine.planner.spec.document
        model = document.train.model if document.train else None
        # XLA compiles anew for each length.
        trims = (model is None or model.any_length) and (scoring or not document.runtime.xla)
        self._paddings = {
            name: about.blank for name, about in plan.result.schema.fields.items() if about.kind == "tokens" and trims
        }
        fields = plan.result.schema.fields.values()
        # A text is small, but what a model makes of it is not.
        if (
            scoring
            and not any(about.kind == "tokens" for about in fields)
            and all(it.is_static for it in fields)
            and sum(it.nbytes for it in fields) <= _SMALL_RECORD_BYTES
        ):
            self._dataset = self._dataset.rebatch(_SCORING_RECORDS)

    @property
    def element_spec(self) -> Any:
        return self._dataset.element_spec

    def one_pass(self, place: Place | None = None) -> Iterator[Any]:
        """One pass. Only the newest iterator of a feed may be read."""
        self._places = itertools.repeat(place or Place())
        return iter(self._placement.feeding(self._dataset))

    def passes_from(self, place: Place) -> Iterator[Any]:
        """Pass after pass. Making an iterator can take as long as a small table's whole epoch."""
        self._places = itertools.chain([place], map(Place, itertools.count(place.epoch + 1)))
        return iter(self._placement.feeding(self._dataset.repeat()))

    def first_epoch(self) -> Iterator[Any]:
        """Epoch 0, from one iterator for all calls, in which an empty batch ends each pass."""
        if self._passes is None:
            specs, self._places = self.element_spec, itertools.repeat(Place())
            empty = tf.nest.map_structure(lambda it: tf.zeros([0, *(n or 0 for n in it.shape[1:])], it.dtype), specs)
            marked = self._dataset.concatenate(tf.data.Dataset.from_tensors(empty))
            self._passes = iter(self._placement.feeding(marked.repeat()))
        return itertools.takewhile(lambda batch: len(batch[-1]), self._passes)

    def widened(self, features: Record, keys: Any) -> Record:
        """Runs the steps that were left to the model's device, and cuts the padding that all texts have."""
        record = in_graph(self._on_device, features | {KEY: keys}, self.plan.seed)
        record |= {name: _trimmed(record[name], it) for name, it in self._paddings.items() if name in features}
        return {name: record[name] for name in features}


def _trimmed(tokens: Any, padding: float) -> Any:
    is_used = tf.cast(tf.reduce_any(tokens != padding, 0), tf.int32)
    return tokens[:, : tf.reduce_max(tf.concat([[1], is_used * tf.range(1, tf.size(is_used) + 1)], 0))]
