"""What becomes of `shuffle` and `filter` in a part of a mix, whose records must be one known set in every epoch."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import PrivateAttr

from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.io.store.entries import Draft
from pipeline_cli.steps.base import Node, Scope, Step, StreamContext, Traits
from pipeline_cli.steps.blocks import KEY, POSITION_MASK, Stream
from pipeline_cli.steps.computed.filter import LeaveOutUnreadable
from pipeline_cli.steps.expanding.base import CountingPass, Expanding
from pipeline_cli.steps.flow import Flow
from pipeline_cli.steps.randomness import sorted_by_hash
from pipeline_cli.steps.stream.shuffle import Shuffle


class ShuffleOnce(Step):
    """One order for all epochs, so that a `take` after it keeps a random sample."""

    name = "shuffle"
    train_only = True
    selects_records = True
    _salt: int = PrivateAttr()

    @classmethod
    def in_place_of(cls, shuffle: Step, salt: int) -> ShuffleOnce:
        """`salt` is that of its node."""
        step = cls(splits=shuffle.splits)
        step._salt = salt
        return step

    def infer(self, flow: Flow, scope: Scope) -> Flow:
        rows = sorted_by_hash(flow.fit_rows, self._salt)
        return replace(flow, fit_rows=rows, positions=None if flow.positions is None else rows)

    def traits(self, flow: Flow, scope: Scope) -> Traits:
        return Traits("order", sorts_by_key=True)

    def stream(self, upstream: Stream, node: Node, running: StreamContext) -> Stream:
        """Only a pass that fits a later step of the part runs this, and that is epoch 0."""
        return Shuffle().stream(upstream, node, running)


class CountPassing(Expanding):
    """Follows a filter that only running can answer, for one pass: a record that passes has a count of 1."""

    name = "filter"

    def write_children(self, node: Node, reading: CountingPass, draft: Draft) -> dict[str, Any]:
        counts = np.zeros(node.before.length or 0, np.uint8)
        for block in reading.blocks:
            counts[block[KEY] & POSITION_MASK] = 1
        draft.append("counts", counts)
        return {"columns": []}


class KeepPassing(LeaveOutUnreadable):
    """Takes the place of that filter, once its answers are known."""

    name = "filter"
    _text: str = PrivateAttr()

    @classmethod
    def in_place_of(cls, step: Step, keep: np.ndarray) -> KeepPassing:
        known = cls()
        known._keep, known._text = keep, str(step)
        return known

    def infer(self, flow: Flow, scope: Scope) -> Flow:
        return replace(flow.keeping(self._keep), fit_rows=flow.fit_rows[self._keep[flow.fit_rows]])

    def __str__(self) -> str:
        return self._text


def refuse_in_part(step: Step, flow: Flow, *, is_complete: bool) -> None:
    """Raises SpecError for a step after which the mix could not take the part's records one by one."""
    if step.skipped_when_fitting or step.effect in ("batch", "unbatch", "cache", "prefetch") or step.mixes_records:
        message = f"'{step.name}' cannot be a step of a part, from which the mix takes single records"
        hint = "The weights and `records` say how often a record comes." if step.effect == "repeat" else None
        raise SpecError("invalid-order", message, hint or "Move it to the spec's own `transforms`, after the mix.")
    if step.effect == "slice" and is_complete and flow.length is not None and flow.positions is None:
        message = f"which records '{step.name}' keeps depends on the bad ones that an earlier step leaves out"
        raise SpecError("invalid-order", message, f"Make `{step.name}` the part's first step.")
