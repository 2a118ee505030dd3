"""The page of the records after a step."""

from __future__ import annotations

import itertools

from markupsafe import Markup

from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.learning.reports.cards import has_cards, table
from pipeline_cli.tools.view.cards import cards_of
from pipeline_cli.tools.view.epochs import Epoch
from pipeline_cli.tools.view.finding import classes_at, search_for
from pipeline_cli.tools.view.pages import Page, Visit
from pipeline_cli.tools.view.reading import Records, Shown

_CARDS = 24  # to a page; they fill rows of 2, 3, 4, 6 or 8
_ROWS = 50  # of a table, to a page
_SOURCE_FAULTS = 12  # a few show the cause, and the audit lists them all


def _draw(visit: Visit) -> Markup:
    stop, query = visit.stop, visit.query
    records, as_cards = Records(stop.engine, stop.plan), has_cards(visit.sample(stop, []))
    size = min(_CARDS if as_cards else _ROWS, records.most_at_once)
    epoch = Epoch(stop, records, visit.epoch, visit.orders, visit.progress)
    classes = classes_at(stop, epoch.positions())
    chosen = next((it for it in classes if it.name == query.get("class")), None)
    expressions = [text for text in (chosen and chosen.expression, query.get("where", "").strip()) if text]
    cursor = visit.number("to") if "to" in query else max(visit.number("from") - 1, 0)
    page, mistake = None, None
    try:
        page = epoch.page(cursor, size, search_for(expressions, stop), backwards="to" in query)
    except SpecError as error:
        [mistake] = error.unlocated().diagnostics
    shown = page.shown if page else []
    good = [] if as_cards else [it for it in shown if not it.fault]
    headings = [
        (_heading(it, before), visit.record_url(stop, it)) for before, it in itertools.pairwise([Shown(0), *good])
    ]
    is_first = page and not page.start and not expressions
    return visit.render(
        "records.html.j2",
        stop=stop,
        page=page,
        size=size,
        classes=classes,
        chosen=chosen,
        is_search=bool(expressions),
        is_keyed=records.is_keyed,
        mistake=mistake,
        failure=visit.own_stops(visit.split).failure,
        unread=stop.engine.planner.table.faults[:_SOURCE_FAULTS] if is_first else [],
        cards=cards_of(visit, stop, [it for it in shown if as_cards or it.fault]),
        table=good and table(visit.sample(stop, good), headings, distributions=not expressions),
    )


def _heading(shown: Shown, before: Shown) -> str:
    """A row's number, and that of its batch where one begins."""
    batch = "" if shown.batch in (None, before.batch) else f" · batch {(shown.batch or 0) + 1:,}"
    return f"{(shown.place or 0) + 1:,}{batch}"


PAGE = Page("/", "Records", _draw)
