"""Reads a split once for a step that can count its children in no other way, and keeps what the step writes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from pipeline_cli.compiler.passes.common import is_recordwise
from pipeline_cli.compiler.passes.store_prefix import opened_fields
from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.core.diagnostics import Diagnostic, SpecError, notices
from pipeline_cli.engine.bad_records import ErrorLog, RecordFailure
from pipeline_cli.engine.caching.entry_keys import path_columns, steps_key, steps_label
from pipeline_cli.engine.program import Program
from pipeline_cli.io.store.entries import Draft
from pipeline_cli.io.store.fingerprints import digest, digest_array
from pipeline_cli.io.store.store import DEFAULT_BUDGET, Store
from pipeline_cli.io.store.transient import TransientStore
from pipeline_cli.steps.base import Node
from pipeline_cli.steps.blocks import POSITION_MASK
from pipeline_cli.steps.expanding.base import CountingPass, Expanding
from pipeline_cli.steps.expansion import Expansion
from pipeline_cli.steps.kernels import RecordError


def expansion_by_reading(
    plan: Plan, node: Node, store: Store, log: ErrorLog, program_of: Callable[[Plan], Program]
) -> Expansion:
    """The children of `node`, which follows the plan's own. Raises SpecError or PipeError."""
    step, flow, reads = node.step, node.before, node.traits.reads
    assert isinstance(step, Expanding)
    # Any record that an epoch could bring is read, whatever a shuffle or a shard does with it.
    nodes = tuple(it for it in plan.nodes if is_recordwise(it) or it.traits.kind == "expand")
    if random := next((it for it in nodes if it.traits.random), None):
        drawing = random.step.name
        message = f"'{step.name}' runs once, so the draws of '{drawing}' before it would be the same in every epoch"
        hint = f"Move `{drawing}` after `{step.name}`."
        if needed := (random.written().keys() - random.before.schema.fields.keys()) & (reads or set()):
            hint = (
                f"`{drawing}` makes '{min(needed)}', so it cannot come later. Give `{step.name}` the option "
                "`splits: [eval]`, and train on a random part, as `random_crop` gives."
            )
        raise SpecError("invalid-order", message, hint)
    result = flow.removing([name for name in flow.schema.fields if reads is not None and name not in reads]).thinned()
    parents = replace(plan, nodes=nodes, result=result, pending=None, only=np.sort(flow.fit_rows)).locally()
    ids = {it.id for it in (*nodes, node)}

    def reject(position: int, error: RecordError) -> None:
        failure = RecordFailure(node, position, error)
        if not node.scope.skip_errors:
            raise log.error_for(failure)
        log.skip_failed(failure)

    def fill(draft: Draft) -> dict[str, Any]:
        notices.info("Reading %s once to count the records that '%s' makes", plan.split, step.name)
        program = program_of(parents.without_store() if step.keeps_parents else parents)
        reading = CountingPass(program.blocks(), reject, store.budget or DEFAULT_BUDGET)
        facts = step.write_children(node, reading, draft)
        own = set(plan.rows.tolist()) if log.skipped else set()
        skipped = [
            (at, asdict(it)) for at, (id_, it) in dict(log.skipped).items() if id_ in ids and at & POSITION_MASK in own
        ]
        return facts | {"skipped": skipped}

    key = reading_key(parents, step.for_counting(node))
    label = f"{plan.split} of {steps_label(plan, [*nodes, node])}"
    store_in_use = store if key else TransientStore.on_disk_of(store)
    entry = store_in_use.remember(key or "", label, fill)
    left_out = tuple((position, Diagnostic(**found)) for position, found in entry.facts["skipped"])
    return replace(step.arranged(step.stored_children(entry, key), node, plan.seed, store_in_use), left_out=left_out)


def reading_key(plan: Plan, node: Node) -> str | None:
    """None unless the same spec and files are sure to bring the same records to the node, which follows the plan."""
    nodes = (*plan.nodes, node)
    earlier = [it.scope.expansion for it in plan.nodes if it.scope.expansion]
    are_files_known = all(name in it.before.index for it in nodes for name in opened_fields(it))
    is_pure = all(it.traits.pure for it in nodes) and all(it.columns_key is not None for it in earlier)
    if not (plan.store_budget and is_pure and are_files_known):
        return None
    files = [paths.stamp(it.before.fit_rows) for it in nodes for paths in path_columns([it])]
    return digest(steps_key(plan, nodes, ()), digest_array(node.before.fit_rows), [it.key for it in earlier], files)
