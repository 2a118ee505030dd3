"""Counts exactly, by running, where only that can tell which records a step drops."""

from __future__ import annotations

from pipeline_cli.compiler.plan.counting import SplitCount, before_batching, count_may_vary, count_split, one_epoch
from pipeline_cli.compiler.plan.sequence import with_batch
from pipeline_cli.core.fields import Count
from pipeline_cli.engine.engine import Engine


def count_by_running(engine: Engine, split: str) -> SplitCount:
    """The counts of epoch 0."""
    plan, once = engine.plan(split), before_batching(engine.plan(split, one_pass=True))
    known = count_split(engine.planner, split)
    if known.exact:
        return known
    records, varies = engine.drain(once), count_may_vary(plan)
    if known.infinite and records:
        return SplitCount(records, None, infinite=True, exact=not varies, varies=varies)
    return SplitCount(records, engine.drain(plan), infinite=False, exact=not varies, varies=varies)


def steps_by_running(engine: Engine) -> Count:
    steps = with_batch(engine.planner.steps, "train")
    plan = engine.resolved_plan(lambda split: one_epoch(engine.planner, split, steps), "train")
    return Count(engine.drain(plan))
