"""Records as a page shows them: each with its name and a link, and a card that names a bad one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from markupsafe import Markup

from pipeline_cli.learning.reports.cards import card
from pipeline_cli.tools.view.pages import Visit
from pipeline_cli.tools.view.reading import Shown
from pipeline_cli.tools.view.stops import Stop
from pipeline_cli.tools.view.tracing import records_with


@dataclass(frozen=True)
class Card:
    """A record's preview, which a bad one lacks, and the address at which it is followed through every step."""

    shown: Shown
    url: str
    look: Markup | None


def cards_of(visit: Visit, stop: Stop, shown: Sequence[Shown]) -> list[Card]:
    sample = visit.sample(stop, shown)
    return [
        Card(it, visit.record_url(stop, it), None if it.record is None else card(it.record, sample)) for it in shown
    ]


def source_cards(visit: Visit, split: str, positions: Sequence[int] | np.ndarray) -> list[Card]:
    """One for each of these positions in the planner's table, as the source gives it. Its files are opened."""
    stops, table = visit.own_stops(split).stops, visit.engine.planner.table
    sources = {stop.part: stop for stop in reversed(stops)}
    firsts = getattr(table, "firsts", {None: 0})
    found = []
    for position in map(int, positions):
        part = next(name for name, first in reversed(firsts.items()) if first <= position)
        found += cards_of(visit, sources[part], records_with(sources[part], [position - firsts[part]]))
    return found
