"""Lets each part of a mix be planned as a spec of its own, with the part's source and steps."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from pipeline_cli.compiler.plan.plan import PendingStep, Plan
from pipeline_cli.compiler.plan.sequence import ListedStep, numbered, with_later_steps_known
from pipeline_cli.compiler.spec.loading import Spec
from pipeline_cli.io.store.fingerprints import digest_array
from pipeline_cli.sources.mix import PART, Mix
from pipeline_cli.steps.base import Node, Traits
from pipeline_cli.steps.computed.map import Map
from pipeline_cli.steps.fields.columns import Select
from pipeline_cli.steps.mixing.in_parts import CountPassing, KeepPassing, ShuffleOnce
from pipeline_cli.steps.randomness import salt

# The key of a fitted value: by part, the names of its source's fields. A run needs them to read new data.
SOURCE_FIELDS = "mix:fields"


def spec_of_part(spec: Spec, name: str) -> Spec:
    document = spec.document
    assert isinstance(document.source, Mix)
    part = document.source.parts[name]
    steps = with_later_steps_known(part.transforms, document.transforms)
    return replace(spec, document=document.model_copy(update={"source": part.source, "transforms": steps}), part=name)


def steps_of_part(spec: Spec) -> list[ListedStep]:
    """For a part's spec. The ids hold its name, so each part has fitted values and random draws of its own."""
    # A fitted value whose key has an @ is not kept with a run.
    prefix, steps = str(spec.part).replace("@", "%40"), []
    for listed in numbered(spec.document.transforms):
        step, id_ = listed.step, f"{prefix}/{listed.id}"
        if step.effect == "shuffle":
            step = ShuffleOnce.in_place_of(step, salt(spec.document.seed, id_))
        steps.append(ListedStep(step, id_, listed.number))
    return steps


def adding_constants(mix: Mix, part: str) -> ListedStep:
    """A step that sets what the mix adds to a part's records."""
    fields = {name: repr(value) for name, value in {PART: part, **mix.constants}.items()}
    return ListedStep(Map.model_validate({"fields": fields}), "mix:constants")


def steps_for_new_data(spec: Spec, fields: Collection[str], learned: Mapping[str, Any]) -> list[ListedStep]:
    """A run's new data is of one part, whose steps come before the spec's own. `fields` may be those of all parts."""
    mix = spec.document.source
    assert isinstance(mix, Mix)
    added = [name for name in (PART, *mix.constants) if name in fields]
    own = [name for name in learned.get(SOURCE_FIELDS, {}).get(mix.predicted_part, fields) if name in fields]
    steps = [ListedStep(Select(fields=own), "mix:select"), *steps_of_part(spec_of_part(spec, mix.predicted_part))]
    if any(listed.step.user_function for listed in steps):
        # In training, a part's function is not given what the mix adds, and so cannot pass it on.
        return [*(replace(listed, number=None) for listed in steps), adding_constants(mix, mix.predicted_part)]
    return [
        ListedStep(Select(fields=[*step.fields, *added], splits=step.splits) if isinstance(step, Select) else step, id_)
        for step, id_ in ((listed.step, listed.id) for listed in steps)
    ]


def with_filter_answered(plan: Plan, learned: Mapping[str, Any]) -> Plan:
    """For a part's plan that ends in a filter which only running can answer. Exact shares need its answers first.

    Until the engine has found them, the plan is pending.
    """
    *earlier, node = plan.nodes
    key = f"{node.id}@{plan.split}:{digest_array(node.before.fit_rows)}"
    if (passing := learned.get(key)) is None:
        counting = replace(node, step=CountPassing(), before=node.after, traits=Traits("expand"))
        pending = PendingStep(node.step, key, node.number, plan.nodes, node.after, counting)
        return replace(plan, pending=plan.pending or pending)
    step, flow, scope = KeepPassing.in_place_of(node.step, passing.counts > 0), node.before, node.scope
    after = step.infer(flow, scope)
    known = Node(step, node.id, node.number, scope, flow, after, step.traits(flow, scope), step.keep(flow))
    return replace(plan, nodes=(*earlier, known), result=after, left_out=(*plan.left_out, *passing.left_out))
