"""Lets the store keep what a mix's parts give in one entry, if that is the same in every epoch.

A batch is then one read, and not one from each part's own entry. Steps after the mix can be stored with it.
"""

from __future__ import annotations

import itertools
from dataclasses import replace

import numpy as np

from pipeline_cli.compiler.passes.common import is_repeatable
from pipeline_cli.compiler.passes.store_prefix import nanoseconds_to_compute, opened_fields
from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.core.fields import Field
from pipeline_cli.core.kinds import PATH
from pipeline_cli.io.tables.columns import Column, Text, join
from pipeline_cli.steps.base import Node
from pipeline_cli.steps.decode import path_of
from pipeline_cli.steps.mixing.mix_parts import MixParts


def can_be_stored(node: Node) -> bool:
    """For a node of a part: whether the files that it opens are all that the mix's key would not cover."""
    traits, fields = node.traits, node.before.schema.fields
    if traits.kind == "expand" or traits.takes == "element" or traits.reads_others or not is_repeatable(node):
        return False
    # A part's own entry holds the values from before they are widened, which are smaller.
    return not traits.widens and all(
        name in node.before.index and not fields[name].shape for name in opened_fields(node)
    )


def with_files_declared(plan: Plan) -> Plan:
    """For a mix whose first node reads its parts. That becomes a pure step, which opens the files of new columns."""
    node, parts = plan.nodes[0], plan.parts.values()
    assert isinstance(node.step, MixParts)
    table, source, names = plan.table, plan.source, []
    for number, own in enumerate(itertools.zip_longest(*map(_files, parts))):
        columns = [
            it or Text.coded(np.zeros(part.table.length, np.int64), [b""]) for it, part in zip(own, parts, strict=True)
        ]
        name, field, column = f"file@{number}", Field("string", kind=PATH), join(columns)
        table, source = table.plus(name, field, column), source.writing({name: field}, {name: lambda it=column: it})
        names.append(name)
    costly = [(part, it) for part in parts for it in part.nodes if it.traits.costly]
    nanoseconds = sum(nanoseconds_to_compute(*it) for it in costly) / len(parts)
    traits = replace(node.traits, reads=frozenset(names), pure=True, costly=bool(costly), may_open_paths=True)
    step = node.step.of(replace(node.step.mixture, nanoseconds=nanoseconds), traits)
    nodes = (replace(node, step=step, before=source, traits=traits), *plan.nodes[1:])
    return replace(plan, table=table, source=source, nodes=nodes)


def _files(part: Plan) -> list[Column]:
    """For each field whose files its steps open, their addresses."""
    found = []
    for node in part.nodes:
        for name in opened_fields(node):
            column, root = node.before.index[name](), node.traits.opens_from
            found.append(Text.of(path_of(root, it) for it in column.take(np.arange(len(column)))) if root else column)
    return found


def store_mix_once(plan: Plan) -> Plan:
    """Where the store holds the mix, the parts need no entries of their own."""
    if not (plan.stored and isinstance((node := plan.stored[0]).step, MixParts)):
        return plan
    parts = tuple(
        replace(part, stored=(), nodes=(*part.stored, *part.nodes), rewrites=()) for part in plan.upstream[node.id]
    )
    # Remote files are fetched ahead for a step that says which it opens.
    node = replace(node, traits=replace(node.traits, opens=min(node.traits.reads or (), default=None)))
    return replace(plan, stored=(node, *plan.stored[1:]), upstream={**plan.upstream, node.id: parts})
