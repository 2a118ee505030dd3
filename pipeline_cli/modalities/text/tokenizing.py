"""The tokenizers of a spec, those that `train` adds too, fitted and ready to be looked at."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.engine.engine import Engine
from pipeline_cli.learning.supervision.supervision import supervise
from pipeline_cli.modalities.text.encoders.encoding import Encoder
from pipeline_cli.modalities.text.steps.tokenize import Tokenize, cut_at


@dataclass(frozen=True)
class FittedTokenizer:
    """A `tokenize` step of a plan, with its vocabulary fitted or loaded."""

    step: Tokenize
    encoder: Encoder
    # Where it cuts a text, if anywhere.
    length: int | None
    padding: int
    # Up to the step.
    plan: Plan
    is_added: bool

    def texts(self, engine: Engine) -> Iterator[list[str]]:
        return self.step.texts(self.plan.result, lambda: engine.given_to(self.step, self.plan))

    def pieces(self, ids: np.ndarray) -> list[str]:
        """The text of each token, without the padding at the end."""
        return self.encoder.pieces(ids[: np.flatnonzero(ids != self.padding).max(initial=-1) + 1])


def tokenizers_of(engine: Engine, split: str) -> Iterator[FittedTokenizer]:
    planner, supervision = engine.planner, supervise(engine.planner)
    steps = supervision.with_early_steps(planner, planner.steps) if supervision else planner.steps
    places = [place for place, listed in enumerate(steps) if isinstance(listed.step, Tokenize)]
    if not places:
        return
    yield from tokenizers_in(engine.resolved_plan(lambda name: planner.plan(name, steps[: places[-1] + 1]), split))


def tokenizers_in(plan: Plan) -> Iterator[FittedTokenizer]:
    """Those of a plan whose steps have been fitted."""
    for place, node in enumerate(plan.nodes):
        step = node.step
        if isinstance(step, Tokenize):
            fit, before = node.scope.learned, replace(plan, nodes=plan.nodes[:place], result=node.before)
            yield FittedTokenizer(step, step.encoder(fit), cut_at(fit), fit["padding"], before, node.number is None)
