"""Counts records, elements and training steps from a plan, with no record read."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.compiler.plan.planner import Planner
from pipeline_cli.compiler.plan.sequence import ListedStep, with_batch
from pipeline_cli.core.fields import Count


@dataclass(frozen=True)
class SplitCount:
    """`records` reach the first batch in one pass, and iterating yields `elements`. Both are bounds unless `exact`.

    With `varies`, they are the counts of epoch 0, and other epochs may have more or fewer.
    """

    records: int
    elements: int | None
    infinite: bool
    exact: bool
    varies: bool = False


@dataclass(frozen=True)
class PartCount:
    """What a part of a mix has in a split after its own steps, how many of those an epoch gives, and their ratio."""

    records: int
    per_epoch: float
    passes: float


def count_parts(plan: Plan) -> dict[str, PartCount]:
    """Nothing unless the plan is of a mix, and all its parts are counted."""
    if not plan.mixture.parts:
        return {}
    sizes, shares = [len(part.result.fit_rows) for part in plan.parts.values()], plan.mixture.shares
    drawn = [int(it) if it.denominator == 1 else float(it) for it in shares.per_epoch] if shares else sizes
    return {
        name: PartCount(size, it, it / max(size, 1)) for name, size, it in zip(plan.parts, sizes, drawn, strict=True)
    }


def count_may_vary(plan: Plan) -> bool:
    """For a count that only running can tell: whether other records come in each epoch to the steps that decide it."""
    is_sliced = any(node.step.effect == "slice" for node in plan.nodes)
    if shares := plan.mixture.shares:
        quotas = zip(shares.per_epoch, shares.parts, strict=True)
        return is_sliced or any(quota and quota % len(part.rows) for quota, part in quotas)
    return is_sliced and any(node.scope.expansion and node.scope.reaching is None for node in plan.nodes)


def before_batching(plan: Plan) -> Plan:
    for place, node in enumerate(plan.nodes):
        if node.step.effect == "batch":
            return replace(plan, nodes=plan.nodes[:place], result=node.before)
    return plan


def count_split(planner: Planner, split: str) -> SplitCount:
    plan = planner.plan(split)
    records, elements = before_batching(planner.plan(split, one_pass=True)).result.count, plan.result.count
    # A `skip` may go past the first pass, and leave nothing of it.
    size = records.size or min(before_batching(plan).result.count.size or 0, len(plan.rows))
    return SplitCount(size, elements.size, elements.size is None, records.exact and elements.exact)


def one_epoch(planner: Planner, split: str, steps: Sequence[ListedStep]) -> Plan:
    """The plan without an endless repeat, since the trainer starts each pass itself."""
    plan = planner.plan(split, steps)
    once = plan if plan.result.count.size is not None else planner.plan(split, steps, one_pass=True)
    # A split smaller than one batch can only fill it by repeating.
    return once if once.result.count.size else plan


def steps_per_epoch(planner: Planner) -> Count:
    train = planner.spec.document.train
    if train and train.steps_per_epoch:
        return Count(train.steps_per_epoch)
    count = one_epoch(planner, "train", with_batch(planner.steps, "train")).result.count
    return Count(1) if count.size is None else count
