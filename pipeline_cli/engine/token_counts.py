"""How many tokens an epoch gives a language model. A plugin knows what tokens are, and counts them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from pipeline_cli.compiler.plan.counting import SplitCount
from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.core.registry import ExtensionPoint

if TYPE_CHECKING:
    from pipeline_cli.engine.engine import Engine


@dataclass(frozen=True, kw_only=True)
class TokenTotals:
    """Of epoch 0, or of one pass where a split repeats without end."""

    # Those that are not padding, and those of them that have a loss.
    tokens: int
    trained_tokens: int
    # The share of all places in the rows that hold no token.
    padding: float


@dataclass(frozen=True, kw_only=True)
class SplitTokenCount(TokenTotals, SplitCount):
    """The count of a split that feeds a language model."""

    # For a mix, what each part adds to the totals.
    parts: Mapping[str, TokenTotals]


class TokenCounter(Protocol):
    """A plugin lists these in `TOKEN_COUNTERS`."""

    def is_for(self, plan: Plan, *, exact: bool) -> bool:
        """Whether it has totals for a plan, which may be incomplete. `exact` says that running it was asked for."""

    def totals(self, engine: Engine, plan: Plan) -> tuple[TokenTotals, dict[str, TokenTotals]] | None:
        """Those of a complete plan that has an end, and those of each part. None if its steps hide them."""


registered_token_counters = ExtensionPoint[TokenCounter]("token_counters")


def with_tokens(count: SplitCount, plan: Plan, engine: Callable[[], Engine], *, exact: bool) -> SplitCount:
    """The count as it is, unless the plan gives tokens. Only then is the engine asked for."""
    counter = next((it for it in registered_token_counters if it.is_for(plan, exact=exact)), None)
    found = counter and counter.totals(engine(), engine().plan(plan.split, one_pass=count.infinite))
    return SplitTokenCount(**vars(count), **vars(found[0]), parts=found[1]) if found else count
