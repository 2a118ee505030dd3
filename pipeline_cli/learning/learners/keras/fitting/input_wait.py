"""Tells whether a run's input held its model back, leaving aside the work that is done only once."""

from __future__ import annotations

import math
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from pipeline_cli.learning.learners.keras.fitting.frozen_features import Encode
from pipeline_cli.learning.learners.keras.fitting.trainer import Phase, Trainer

# Input holds the model back if a usual epoch waits for more than this share of its time...
_NOTABLE_SHARE = 0.25
# ...and the waits add up to more than this many seconds, since a shorter one is not worth mending.
_NOTABLE_SECONDS = 5


def input_delays(trainer: Trainer, history: Sequence[Mapping[str, Any]]) -> tuple[float, str | None]:
    """Each phase is judged by itself, since fine-tuning has an input and a speed of its own."""
    while_filling, bottleneck = 0.0, None
    ends = [*(phase.start for phase in trainer.phases[1:]), len(history)]
    for phase, end in zip(trainer.phases, ends, strict=True):
        plan, epochs = trainer.optimized_plan(phase), history[phase.start : end]
        filling = _epochs_for(plan.filling_passes, trainer, phase)
        while_filling += _waited(epochs[:filling])
        if _waits_notably(epochs[filling:]):
            runs_network = any(isinstance(node.step, Encode) for node in plan.nodes)
            bottleneck = "network" if runs_network else "input"
    return while_filling, bottleneck


def _epochs_for(passes: int, trainer: Trainer, phase: Phase) -> int:
    """How many epochs it takes to make so many passes over train."""
    steps, batches = trainer.train.steps_per_epoch, phase.stepper.feed.plan.result.count.size
    return math.ceil(passes * batches / steps) if steps and batches else passes


def _waited(epochs: Sequence[Mapping[str, Any]]) -> float:
    return float(sum(epoch["input_wait_seconds"] for epoch in epochs))


def _waits_notably(epochs: Sequence[Mapping[str, Any]]) -> bool:
    """By the median epoch, so that one which traces the model, or starts cold after a resume, does not decide."""
    shares = [epoch["input_wait_seconds"] / epoch["seconds"] for epoch in epochs if epoch["seconds"]]
    return _waited(epochs) > _NOTABLE_SECONDS and statistics.median_low(shares) > _NOTABLE_SHARE
