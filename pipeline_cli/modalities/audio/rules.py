"""Rules that find sounds which cannot be read as the spec asks."""

from __future__ import annotations

from collections.abc import Iterator

from pipeline_cli.compiler.rules.rule import RuleContext, rule
from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.wording import install_hint
from pipeline_cli.modalities.audio.formats.audio import RESAMPLING_HINT, has_audio
from pipeline_cli.steps.decode import Decode


@rule("missing-library", "error", also_on=["open"])
def missing_sound_library(context: RuleContext) -> Iterator[SpecError]:
    """Sounds are to be decoded, and the extra that reads them is not installed."""
    for _, _, node in context.nodes():
        if isinstance(node.step, Decode) and node.step.format == "audio" and not has_audio():
            yield context.error(node, "sounds need another library", install_hint("audio"))


# An audit goes on, and lists the rates.
@rule("mixed-rates", "error", needs_data=True, also_on=["load"])
def mixed_rates(context: RuleContext) -> Iterator[SpecError]:
    """Sounds differ in their rates, and `decode` has no `sample_rate`. Up to 64 are looked at."""
    for _, _, node in context.nodes():
        if not (isinstance(node.step, Decode) and node.step.format == "audio"):
            continue
        examples = (node.scope.learned or {}).get("examples", ())
        if len(examples) > 1:
            found = " and ".join(f"{name} has {rate:,} Hz" for rate, name in examples[:2])
            yield context.error(node, f"the sounds differ in their rates: {found}", RESAMPLING_HINT)


RULES = [missing_sound_library, mixed_rates]
