"""The rule about the shares of a mix."""

from __future__ import annotations

from collections.abc import Iterator

from pipeline_cli.compiler.plan.counting import count_parts
from pipeline_cli.compiler.rules.rule import RuleContext, rule
from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.wording import counted

# Passes over a part in one epoch. More give a model little that is new, and let it learn the part by heart.
_MOST_PASSES = 4


@rule("repeated-part", "warning", needs_data=True)
def repeated_part(context: RuleContext) -> Iterator[SpecError]:
    """One epoch of a mix goes over a part more than four times."""
    for name, part in count_parts(context.plans["train"]).items() if "train" in context.plans else ():
        if part.passes > _MOST_PASSES:
            message = (
                f"each epoch repeats the {counted(part.records, 'record')} of part '{name}' {part.passes:,.1f} times"
            )
            hint = "A model may learn them by heart. Lower its weight, or give it more records."
            yield context.error(("source", "parts", name, "weight"), message, hint)
