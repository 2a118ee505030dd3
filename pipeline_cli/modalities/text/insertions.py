"""The step that the planner adds for a language model's batches."""

from __future__ import annotations

from collections.abc import Iterator

from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.compiler.plan.planner import Planner
from pipeline_cli.compiler.plan.sequence import ListedStep
from pipeline_cli.modalities.text.steps.causal_lm import CausalLm, CountTokens


def count_tokens(planner: Planner, plan: Plan, following: ListedStep) -> Iterator[ListedStep]:
    """Notes each text's length before a `batch` pads it, where a later `causal_lm` needs that."""
    flow = plan.result
    if following.step.effect != "batch" or flow.batch or following.number is None:
        return
    later = planner.spec.document.transforms[following.number :]
    step = next((it for it in later if isinstance(it, CausalLm) and it.applies_to(plan.split)), None)
    if step is None or not following.step.applies_to(plan.split):
        return
    step = step.settled(flow)
    field = flow.schema.fields.get(str(step.field))
    if field and field.shape == (None,):
        counting = CountTokens(field=str(step.field), mask=step.mask_name(flow))
        yield ListedStep(counting, f"{following.id}:{counting.name}", following.number)


INSERTIONS = (count_tokens,)
