"""What the planner can do for `dedupe` without running: check its place, and compare a small index."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from pipeline_cli.compiler.plan.dependencies import nodes_for
from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.compiler.plan.sequence import ListedStep
from pipeline_cli.compiler.spec.document import Document
from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.steps.base import Node, refuse_after_regrouping
from pipeline_cli.steps.decode import Decode
from pipeline_cli.steps.duplicates.dedupe import Dedupe
from pipeline_cli.steps.duplicates.repeats import Signatures, column_hashes, combined, repeated_positions
from pipeline_cli.steps.flow import Flow

# An index within both limits is compared in about a tenth of a second, which `validate` can spare.
_MOST_RECORDS_AT_PLANNING = 100_000
_MOST_BYTES_AT_PLANNING = 2**24


def in_spec(step: Dedupe, number: int | None, document: Document) -> Dedupe:
    """The step, told what the rest of the spec says of the fields."""
    decodes = {
        it.field: it
        for place, it in enumerate(document.transforms)
        if isinstance(it, Decode) and (it.output != it.field or place > (number or 0))
    }
    stratify = document.split.stratify if document.split else None
    return step.in_spec(decodes, list(document.train.targets) if document.train else [stratify or "label"])


def held_out_for(split: str, splits: Iterable[str]) -> list[str]:
    """The other splits whose records this one must not repeat."""
    return [name for name in splits if name != "train"] if split == "train" else []


def steps_before(steps: Sequence[ListedStep], step_id: str) -> list[ListedStep]:
    return list(steps[: [listed.id for listed in steps].index(step_id)])


def is_indexed(plan: Plan, names: Iterable[str]) -> bool:
    """Whether the index tells which records the plan gives, and what these fields hold."""
    flow, nodes = plan.result, plan.nodes
    may_drop = any(node.traits.may_drop and node.keep is None for node in nodes)
    return flow.fits_on_index and not may_drop and all(name in flow.index for name in names)


def check_place(step: Dedupe, plan: Plan) -> None:
    """Raises SpecError unless the step, after this plan, is given the same single records in every epoch."""
    refuse_after_regrouping(step, plan.nodes)
    computed = [name for name in step.compared(plan.result) if name not in plan.result.index]
    for node in nodes_for(plan.nodes, computed)[0]:
        if node.traits.random and node.traits.kind == "map":
            message = f"'dedupe' would compare what '{node.step.name}' draws anew in each epoch"
            raise SpecError("invalid-order", message, f"Move `dedupe` before `{node.step.name}`.")


def repeats_in_small_index(step: Dedupe, plans: Sequence[Plan]) -> np.ndarray | None:
    """The positions that the step leaves out after the first plan, or None if finding them is left to the engine."""
    flow = plans[0].result
    names = step.compared(flow)
    if step.near or step.path_fields(flow) or plans[0].table.fetch or (flow.length or 0) > _MOST_RECORDS_AT_PLANNING:
        return None
    if any(plan.pending or not is_indexed(plan, names) for plan in plans):
        return None
    if sum(flow.index[name]().nbytes for name in names) > _MOST_BYTES_AT_PLANNING:
        return None
    own, *held_out = (_signatures(plan.result, names) for plan in plans)
    return repeated_positions(own, held_out)


def _signatures(flow: Flow, names: Sequence[str]) -> Signatures:
    rows = np.unique(flow.fit_rows)
    hashes = [column_hashes(flow.index[name](), flow.schema.fields[name], rows) for name in names]
    return Signatures(rows, combined(hashes, len(rows)))


def parts_without(plan: Plan, step: Dedupe, step_id: str, repeats: np.ndarray) -> Mapping[str, Plan] | None:
    """For a mix that `step` follows, its parts without the repeats, so that the weights hold for what is left.

    None if the mix draws no shares, or if a step since then has chosen among the records or made others of them.
    """
    if not (plan.mixture.shares and len(repeats) and all(map(_keeps_positions, plan.nodes[1:]))):
        return None
    parts, scope = {}, plan.nodes[0].scope
    for (name, part), place in zip(plan.parts.items(), plan.mixture.parts, strict=True):
        flow, own = part.result, repeats - place.shift
        narrowing = step.leaving_out(own[(own >= place.own.start) & (own < place.own.stop)])
        narrowing = narrowing.model_copy(update={"fields": None, "near": None})
        after, traits = narrowing.infer(flow, scope), narrowing.traits(flow, scope)
        node = Node(narrowing, f"{name}:{step_id}", None, scope, flow, after, traits, narrowing.keep(flow))
        parts[name] = replace(part, nodes=(*part.nodes, node), result=after)
    return parts


def _keeps_positions(node: Node) -> bool:
    return node.traits.kind in ("map", "filter") or node.traits.sorts_by_key
