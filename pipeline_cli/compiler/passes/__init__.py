"""The optimiser's rewrites change a plan's speed and nothing else. Each goes by steps' traits, never their classes.

- `shuffle`, `take`, `skip`, `shard`, `repeat`, `batch` and filters on columns act on positions, so nothing is decoded
  or buffered for them.
- Unused fields and steps are dropped, and never read.
- Neighbouring maps and filters become one function on a block of records, which writes into the batch. No copy lies
  between steps, and a table costs time per block, not per row.
- Threads run that function ahead of the reader, on all cores and in a fixed order.
- A JPEG is decoded only down to the bottom of the next crop. Only the pixels that the crop or resize reads are turned
  upright, since turning a whole phone photo takes half as long as decoding it.
- `rescale` and other casts move to the end, and in training to the model's device, since `uint8` is a quarter of the
  bytes.
- `rescale` and `channels_first` become one copy, so each pixel is read and written once.
- The result of a plan's first fixed steps is stored, so later epochs and later runs skip them.
"""

from __future__ import annotations

from collections.abc import Callable

from pipeline_cli.compiler.passes.defer_widening import defer_widening
from pipeline_cli.compiler.passes.drop_unused import drop_unused_fields, drop_unused_steps
from pipeline_cli.compiler.passes.fuse import fuse, merge_copies, prefetch_last, stack_late
from pipeline_cli.compiler.passes.positions_first import balance_first, positions_first
from pipeline_cli.compiler.passes.replace_caches import replace_caches
from pipeline_cli.compiler.passes.store_mix import store_mix_once
from pipeline_cli.compiler.passes.store_prefix import store_prefix
from pipeline_cli.compiler.passes.upstream import with_upstream_plans
from pipeline_cli.compiler.passes.widen_late import widen_late
from pipeline_cli.compiler.plan.plan import Plan

PASSES: tuple[Callable[[Plan], Plan], ...] = (
    # These drop and reorder steps.
    prefetch_last,
    drop_unused_steps,
    widen_late,
    replace_caches,
    positions_first,
    defer_widening,
    # These schedule what is left.
    store_prefix,
    store_mix_once,
    stack_late,
    drop_unused_fields,
    merge_copies,
    fuse,
)


def runnable(plan: Plan) -> Plan:
    """With only what a plan needs in order to run at all."""
    return balance_first(with_upstream_plans(plan, optimize))


def optimize(plan: Plan, *, for_model: bool = False) -> Plan:
    """With `for_model`, the last casts are left in `Plan.on_device` for the trainer to run."""
    plan = with_upstream_plans(plan, optimize)
    for rewrite in PASSES:
        if for_model or rewrite is not defer_widening:
            plan = rewrite(plan)
    return plan
