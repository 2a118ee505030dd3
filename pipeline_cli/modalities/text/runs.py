"""Text's part in a run: it says how much of the text is cut off."""

from __future__ import annotations

from collections.abc import Iterable

from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.engine.engine import Engine
from pipeline_cli.learning.runs.parts import RunPart
from pipeline_cli.modalities.text.audit_checks import warn_of_cut_text


class _TextPart(RunPart):
    def announce(self, engine: Engine, plans: Iterable[Plan]) -> None:
        warn_of_cut_text(engine, plans)


RUNS = [_TextPart()]
