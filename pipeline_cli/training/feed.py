"""A split as batches for the model."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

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
        self.plan, self.log, self._epoch = plan, engine.log, 0
        self._placement = placement
        self._lowering = engine.lowering(plan, optimize=optimize, for_model=True)
        self._dataset = self._lowering.dataset(lambda: self._epoch, lambda record: (*finish(record), record[KEY]))
        fields = plan.result.schema.fields.values()
        if scoring and all(it.is_static for it in fields) and sum(it.nbytes for it in fields) <= _SMALL_RECORD_BYTES:
            self._dataset = self._dataset.rebatch(_SCORING_RECORDS)

    @property
    def element_spec(self) -> Any:
        return self._dataset.element_spec

    def batches(self, epoch: int = 0, skip: int = 0) -> Iterator[Any]:
        """Only the newest iterator may be read."""
        self._epoch = epoch
        return iter(self._placement.feeding(self._dataset.skip(skip) if skip else self._dataset))

    def widened(self, features: Record, keys: Any) -> Record:
        """Runs the steps that were left to the model's device."""
        record = features | {KEY: keys}
        for node in self._lowering.plan.on_device:
            record = run_node(node, record, self._lowering)
        return {name: record[name] for name in features}
