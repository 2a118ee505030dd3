"""The page of a run: its scores, its curves and its mistakes. It reads the run's files, and never runs the model."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from markupsafe import Markup

from pipeline_cli.core.diagnostics import PipeError
from pipeline_cli.learning.reports.charts import learning_curve
from pipeline_cli.learning.runs.mistakes import Mistakes, Records
from pipeline_cli.tools.displays.terminal import scores_in
from pipeline_cli.tools.view.pages import Page, Visit
from pipeline_cli.tools.view.run_records import PAGE_SIZE, data_problems, scored_cards

_FIRST_FEW = 6  # of the worst mistakes and of the suspects, below the scores; about one row


def _draw(visit: Visit) -> Markup:
    if not (run := visit.run):
        return Markup('<p class="nothing">This is a spec. Give <code>pipe view</code> the folder of a run.</p>')
    facts = run.facts()
    metrics = run.read("metrics.json") if facts["finished"] or (run.path / "metrics.json").exists() else {}
    try:
        # While a run goes on to more epochs, the file is that of its earlier model.
        mistakes, unread = Mistakes.load(run) if facts["finished"] else Mistakes(), []
    except PipeError as error:
        mistakes, unread = Mistakes(), list(error.diagnostics)
    with run.reporting_damage():
        history = metrics.get("history", [])
        names = scores_in(history)
        scores = {split: metrics[split] for split in ("validation", "test") if "loss" in metrics.get(split, ())}
        curves = [learning_curve(history, name) for name in names]
        targets = [target["field"] for target in facts["targets"]]
    return visit.render(
        "run.html.j2",
        is_finished=facts["finished"],
        metrics=metrics,
        names=names,
        scores=scores,
        curves=curves,
        targets=targets,
        unread=unread,
        **_chosen(visit, mistakes, targets),
    )


def _chosen(visit: Visit, mistakes: Mistakes, targets: list[str]) -> Mapping[str, Any]:
    """The split and the target that the address names, with the records to show of them."""
    split = _named(visit, "split", list(mistakes.splits))
    target = _named(visit, "target", targets)
    of_split = mistakes.splits.get(split)
    found = of_split.targets.get(target) if of_split else None
    lists: dict[str, Records] = {}
    if found:
        sure = [it for it in found.worst.kept if it.is_suspect]
        lists = {"worst": found.worst, "suspects": Records(count=len(sure), kept=sure), **found.cells}
    # Folds leave test alone, so any later split has its own suspects.
    by_folds = target in mistakes.suspects and split == next(iter(mistakes.splits), "")
    if by_folds:
        lists["suspects"] = mistakes.suspects[target]
    opened = visit.query["show"] if visit.query.get("show") in lists else None
    problems = data_problems(visit) if lists else []
    if opened:
        last = max(len(lists[opened].kept) - 1, 0) // PAGE_SIZE
        start = min(max(visit.number("page") - 1, 0), last) * PAGE_SIZE
        shown = {opened: lists[opened].kept[start : start + PAGE_SIZE]}
    else:
        start, shown = 0, {name: lists[name].kept[:_FIRST_FEW] for name in ("worst", "suspects") if name in lists}
    return {
        "mistakes": mistakes,
        "split": split,
        "target": target,
        "found": found,
        "lists": lists,
        "by_folds": by_folds,
        "opened": opened,
        "start": start,
        "size": PAGE_SIZE,
        "problems": problems,
        "cards": {name: scored_cards(visit, split, it, has_data=not problems) for name, it in shown.items()},
    }


def _named(visit: Visit, parameter: str, choices: list[str]) -> str:
    return visit.query[parameter] if visit.query.get(parameter) in choices else next(iter(choices), "")


PAGE = Page("/run", "Run", _draw, is_listed=lambda subject: subject.run is not None, needs_records=False)
