"""The rule that finds videos which cannot be read for want of a library."""

from __future__ import annotations

from collections.abc import Iterator

from pipeline_cli.compiler.rules.rule import RuleContext, rule
from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.wording import install_hint
from pipeline_cli.modalities.video.formats import NEEDS_LIBRARY, has_video
from pipeline_cli.steps.decode import Decode


@rule("missing-library", "error", also_on=["open"])
def missing_video_library(context: RuleContext) -> Iterator[SpecError]:
    """Videos are to be decoded, and the extra that reads them is not installed."""
    for _, _, node in context.nodes():
        if isinstance(node.step, Decode) and node.step.format == "video" and not has_video():
            yield context.error(node, NEEDS_LIBRARY, install_hint("video"))


RULES = [missing_video_library]
