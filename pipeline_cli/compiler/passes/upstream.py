"""Takes a plan apart where a step reads other records than its own. Every plan needs this, optimised or not.

What comes before such a step becomes a plan of its own, upstream, from which the step's kernel reads records by key.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace

from pipeline_cli.compiler.passes.common import are_independent, is_recordwise, is_repeatable
from pipeline_cli.compiler.passes.drop_unused import LEFT_UNREAD
from pipeline_cli.compiler.passes.store_mix import can_be_stored, with_files_declared
from pipeline_cli.compiler.plan.liveness import needed_through
from pipeline_cli.compiler.plan.plan import Plan, index_identity
from pipeline_cli.core.fields import Schema
from pipeline_cli.io.store.fingerprints import digest
from pipeline_cli.io.tables.table import DerivedTable
from pipeline_cli.steps.base import Node
from pipeline_cli.steps.expanding.base import Expanding

Optimize = Callable[[Plan], Plan]


def with_upstream_plans(plan: Plan, optimize: Optimize) -> Plan:
    """The plan from its last expanding step on. Its `upstream` plans have gone through `optimize`."""
    if places := [place for place, node in enumerate(plan.nodes) if node.traits.kind == "expand"]:
        is_mix = plan.parts and places == [0]
        plan = _from_parts(plan, optimize) if is_mix else _from_children(plan, places[-1], optimize)
    upstream = dict(plan.upstream)
    for place, node in enumerate(plan.nodes):
        if node.traits.reads_others and node.id not in upstream:
            earlier = [it for it in plan.nodes[:place] if is_recordwise(it)]
            upstream[node.id] = (for_reading(_up_to(plan, earlier, node), node.traits.reads, optimize),)
    return replace(plan, upstream=upstream)


def _up_to(plan: Plan, earlier: Sequence[Node], node: Node) -> Plan:
    return replace(plan, nodes=tuple(earlier), result=node.before, pending=None, only=None, rewrites=()).locally()


def for_reading(plan: Plan, fields: Iterable[str] | None, optimize: Optimize) -> Plan:
    """With its order worked out on positions, and only maps and filters left to give these fields, or all."""
    wanted = plan.result.schema.fields if fields is None else frozenset(fields)
    schema = Schema({name: field for name, field in plan.result.schema.fields.items() if name in wanted})
    nodes = tuple(node for node in plan.nodes if node.traits.kind not in ("cache", "prefetch"))
    plan = optimize(replace(plan, nodes=nodes, result=replace(plan.result, schema=schema)))
    # A field that this plan does not read may still come from the index, so it is not reported as unused.
    rewrites = tuple(it for it in plan.rewrites if not it.endswith(LEFT_UNREAD))
    return replace(plan, nodes=tuple(node for node in plan.nodes if node.traits.kind != "prefetch"), rewrites=rewrites)


def _from_children(plan: Plan, place: int, optimize: Optimize) -> Plan:
    """The children are a table, with the columns that the index has. The step's kernel sets the other fields."""
    earlier, node, later = plan.nodes[:place], plan.nodes[place], plan.nodes[place + 1 :]
    flow, expansion = node.after, node.scope.expansion
    if expansion is None or flow.length is None:
        # The plan is not complete, and is only looked at.
        return plan
    if expansion.has_read:
        earlier = tuple(_never_dropping(it) for it in earlier if not it.filters_by_running)
    # The index has a value also where a kernel would find a bad record.
    checked = {name for it in earlier if it.traits.may_fail for name in it.written()} - expansion.columns.keys()
    children, computed = _on_table_after(plan, node, later, checked, (*earlier, node))
    nodes, asked = later, frozenset[str]()
    may_drop = node.traits.may_drop or any(it.traits.may_drop and it.keep is None for it in _since_counted(earlier))
    keeps_parents = isinstance(node.step, Expanding) and node.step.keeps_parents
    if keeps_parents:
        nodes = (_reading(node, computed, may_drop=False), *later)
    elif computed or may_drop:
        changed = computed & (node.traits.writes or frozenset())
        asked = computed - changed | ((node.traits.reads or frozenset()) if changed else frozenset())
        nodes = (_reading(node, computed, may_drop=may_drop), *later)
        if changed and isinstance(node.step, Expanding) and (last := node.step.for_parents(node)):
            scope, before = replace(node.scope, expansion=None), node.before
            traits = replace(last.traits(before, scope), may_drop=node.traits.may_drop)
            last_id, after = f"{node.id}:{last.name}", last.infer(before, scope)
            earlier = (*earlier, Node(last, last_id, node.number, scope, before, after, traits))
    # Each parent is asked for once for every child, so storing it pays whatever its size.
    kept = [replace(it, traits=replace(it.traits, persists=is_repeatable(it))) for it in earlier]
    parents = for_reading(_up_to(plan, kept, node), asked, optimize)
    if keeps_parents:
        reason = f"Ran the steps before {node.step.name} once: it keeps what they gave, and no epoch runs them again."
        parents = replace(parents, rewrites=(reason,))
    return replace(children, nodes=nodes, upstream={node.id: (parents,)})


def _from_parts(plan: Plan, optimize: Optimize) -> Plan:
    """A mix is a table of the columns that all its parts have in their index. Its kernel reads the other fields."""
    node, later = plan.nodes[0], plan.nodes[1:]
    if node.after.length is None:
        return plan
    own = [it for part in plan.parts.values() for it in part.nodes]
    checked = {name for it in own if it.traits.may_fail for name in it.written()}
    mix, computed = _on_table_after(plan, node, later, checked, own)
    if not (computed or node.traits.may_drop):
        return replace(mix, nodes=later, upstream={node.id: ()})
    parts = (replace(part, store_budget=min(part.store_budget, plan.store_budget)) for part in plan.parts.values())
    mix = replace(mix, upstream={node.id: tuple(for_reading(part.locally(), computed, optimize) for part in parts)})
    reading, place = _reading(node, computed, may_drop=node.traits.may_drop), 0
    if all(map(can_be_stored, own)) and all(part.store_budget for part in plan.parts.values()):
        return with_files_declared(replace(mix, nodes=(reading, *later)))
    # Nothing after the reading is stored, so the steps that can do without it go first.
    while place < len(later) and not node.traits.may_drop and _can_precede(later[place], reading):
        place += 1
    if place:
        reading = replace(reading, before=later[place - 1].after, after=later[place - 1].after)
    return replace(mix, nodes=(*later[:place], reading, *later[place:]))


def _can_precede(node: Node, reading: Node) -> bool:
    is_plain = node.traits.kind in ("map", "filter", "order") and not node.traits.reads_others
    return is_plain and are_independent(node, reading)


def _on_table_after(
    plan: Plan, node: Node, later: Sequence[Node], checked: Collection[str], made_by: Sequence[Node]
) -> tuple[Plan, frozenset[str]]:
    """The plan with a table of the node's records, and the fields that the later nodes need but the table lacks.

    It leaves out the `checked` fields. `made_by` are the nodes that decide its columns.
    """
    flow, needed = node.after, needed_through(later, plan.result.schema.fields)[0]
    fields = {name: field for name, field in flow.schema.fields.items() if name in needed}
    indexed = {name: field for name, field in fields.items() if name in flow.index and name not in checked}
    identities = [(it.id, index_identity(it)) for it in made_by if index_identity(it)]
    hashes = [it.scope.expansion.content_hash for it in made_by if it.scope.expansion]
    table = DerivedTable(
        indexed,
        {name: flow.index[name]() for name in indexed},
        flow.length or 0,
        digest(plan.table.key, identities),
        is_in_memory=plan.table.is_in_memory,
        content_hash=digest(plan.table.content_hash, hashes) if any(hashes) else plan.table.content_hash,
        source_positions=flow.source_positions,
        source=plan.table,
    )
    plan = replace(
        plan,
        table=table,
        rows=flow.fit_rows,
        source=replace(flow, schema=Schema(indexed)),
        fields=None,
        expanded_by=node,
        store_budget=0 if any(it.columns_key is None for it in flow.expansions) else plan.store_budget,
    )
    return plan, frozenset(fields) - indexed.keys()


def _reading(node: Node, fields: frozenset[str], *, may_drop: bool) -> Node:
    """The node as a map that sets these fields from its readers."""
    # It is not pure, since the store's keys do not cover the files that are opened upstream.
    traits = replace(node.traits, kind="map", reads=frozenset(), writes=fields, pure=False, may_drop=may_drop)
    traits = replace(traits, removes=frozenset(), may_fail=True, reads_others=True, looks_up=frozenset())
    return replace(node, traits=traits)


def _never_dropping(node: Node) -> Node:
    """For a step that every parent with a child has passed before."""
    return replace(node, traits=replace(node.traits, may_drop=False)) if node.traits.kind == "map" else node


def _since_counted(nodes: Sequence[Node]) -> Sequence[Node]:
    """The nodes after the last that read its records to count their children."""
    places = [place for place, it in enumerate(nodes) if it.scope.expansion and it.scope.expansion.has_read]
    return nodes[places[-1] :] if places else nodes
