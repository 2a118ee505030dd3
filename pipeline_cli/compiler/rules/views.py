"""The rule that finds views which cannot differ."""

from __future__ import annotations

from collections.abc import Iterator

from pipeline_cli.compiler.rules.rule import RuleContext, rule
from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.steps.views import Views


@rule("identical-views", "warning")
def identical_views(context: RuleContext) -> Iterator[SpecError]:
    """Two views go through the same steps and none is random, so they are equal in every record."""
    if context.planner.errors or "train" not in context.plans:
        return
    nodes = context.plans["train"].nodes
    for listed in context.planner.steps:
        if not (isinstance(listed.step, Views) and listed.step.applies_to("train")) or listed.number is None:
            continue
        fixed = []
        for view, steps in enumerate(listed.step.steps_of_views()):
            own = [node.traits for node in nodes if node.id.startswith(f"{listed.id}/{view}/")]
            if all(traits.pure and not traits.random for traits in own):
                fixed.append(list(steps.values()))
        if any(fixed.count(steps) > 1 for steps in fixed):
            message = "some views have the same steps and none is random, so they are equal in every record"
            hint = "Add a step that draws, such as `random_resized_crop`."
            yield context.error(("transforms", listed.number, "views"), message, hint)
