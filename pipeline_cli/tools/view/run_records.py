"""Finds the records that a run scored. It knows them by position, so their data must be as it was in training."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pipeline_cli.core.diagnostics import PipeError
from pipeline_cli.engine.file_hashes import FileHashes
from pipeline_cli.learning.reports.charts import Chart, chart
from pipeline_cli.learning.runs.mistakes import Scored
from pipeline_cli.learning.runs.provenance import data_changes, fingerprint_data, spec_changes
from pipeline_cli.tools.view.cards import Card, cards_of, source_cards
from pipeline_cli.tools.view.jobs import Progress
from pipeline_cli.tools.view.pages import Visit
from pipeline_cli.tools.view.tracing import records_with

PAGE_SIZE = 24  # cards; it fills rows of two, three, four or six


@dataclass(frozen=True)
class ScoredCard:
    """What the run kept of a record, and the record itself if it can still be found."""

    scored: Scored
    card: Card | None
    chart: Chart | None


def data_problems(visit: Visit) -> list[str]:
    """How the data is no longer what the run scored, if it is not."""
    try:
        engine, lock, run = visit.engine, visit.opened.lock, visit.run

        def compare(progress: Progress) -> tuple[FileHashes, list[str]]:
            assert run
            progress("Checking that the data is as it was in training")
            planner, files = engine.planner, FileHashes(engine.planner.store)
            with lock:
                for split in planner.rows:
                    planner.plan(split)
            # No code is compared, since the run uses its own copy.
            changes = data_changes(run.read("data.json"), fingerprint_data(planner, files) | {"code": {}})
            return files, [*spec_changes(run.spec().document, planner.spec.document, {}), *changes]

        files, changes = visit.once("changes", compare)
        # A card opens its files anew, perhaps long after they were compared.
        files.check_unchanged()
    except PipeError as error:
        if any(it.code == "changed-file" for it in error.diagnostics):
            return ["a file has changed since this page was opened"]
        return [it.message for it in error.diagnostics if it.severity == "error"]
    return changes


def scored_cards(visit: Visit, split: str, records: Sequence[Scored], *, has_data: bool) -> list[ScoredCard]:
    return [ScoredCard(it, _card(visit, split, it) if has_data else None, _chart(it)) for it in records]


def _card(visit: Visit, split: str, scored: Scored) -> Card | None:
    """As the source gives it, or as the last step that makes new records does, such as `tile` or `explode`."""
    planner = visit.engine.planner
    if scored.source >= planner.table.length:
        return None
    if scored.part is None:
        # The folds' records are of several splits.
        split = next((name for name, rows in planner.rows.items() if rows is None or scored.source in rows), "train")
        return next(iter(source_cards(visit, split, [scored.source])), None)
    stops = [it for it in visit.own_stops(split).stops if it.node and it.node.traits.kind == "expand" and not it.part]
    if not stops or scored.part >= (stops[-1].flow.length or 0):
        return None
    if stops[-1].flow.source_positions(np.array([scored.part]))[0] != scored.source:
        return None
    return next(iter(cards_of(visit, stops[-1], records_with(stops[-1], [scored.part]))), None)


def _chart(scored: Scored) -> Chart | None:
    series = {name: list(enumerate(values, 1)) for name, values in scored.series.items()}
    return chart("", "", series, joined=True) if series else None  # type: ignore[arg-type]
