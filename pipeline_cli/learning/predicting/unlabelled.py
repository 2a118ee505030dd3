"""Keeps steps such as `explode` and `tile` from the targets, which new data may lack.

Other steps lose their work on the targets once the plan is made. These count their records while it is being made.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from pipeline_cli.compiler.plan.dependencies import nodes_for
from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.compiler.plan.sequence import ListedStep
from pipeline_cli.steps.base import Scope, Step, Traits, map_traits
from pipeline_cli.steps.fields.columns import Drop
from pipeline_cli.steps.flow import Flow


class _Unused(Step):
    """Declares fields that only unneeded steps read, so that those can be planned. It is dropped with them."""

    name = "unused"

    # Each `Field`, by its name.
    fields: dict[str, Any]

    def infer(self, flow: Flow, scope: Scope) -> Flow:
        return flow.writing(self.fields)

    def traits(self, flow: Flow, scope: Scope) -> Traits:
        return map_traits((), self.fields)

    def __str__(self) -> str:
        return " ".join([self.name, *self.fields])


def expanding_only(features: Iterable[str], steps: Sequence[ListedStep], outline: Plan) -> list[ListedStep]:
    """The steps, with each expanding one narrowed to what the features need. `outline` is their plan with no data."""
    result, features = list(steps), list(features)
    for place, node in reversed(list(enumerate(outline.nodes))):
        if node.traits.kind != "expand" or node.traits.reads is None:
            continue
        needed = nodes_for(outline.nodes[place + 1 :], features)[1]
        narrowed = node.narrowed(needed) if needed & node.written().keys() else None
        unused = {name: it for name, it in node.written().items() if not (narrowed and name in narrowed.written())}
        at = next((number for number, listed in enumerate(result) if listed.id == node.id), None)
        if not unused or at is None:
            continue
        listed, instead = result[at], [ListedStep(_Unused(fields=unused), f"{node.id}:unused")]
        if narrowed:
            # Without them, the step cannot find them again as followers of its image.
            drop = ListedStep(Drop(fields=list(unused)), f"{node.id}:drop")
            instead = [drop, replace(listed, step=narrowed.step), *instead]
        result[at : at + 1] = instead
    return result
