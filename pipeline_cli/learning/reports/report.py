"""Writes a run's report.html: one page, with nothing loaded from outside it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from pipeline_cli.compiler.plan.counting import SplitCount, count_split
from pipeline_cli.compiler.spec.loading import resolved, to_yaml
from pipeline_cli.learning.reports import cards, charts
from pipeline_cli.learning.reports.calibration import calibration_check
from pipeline_cli.learning.reports.findings import MISTAKES_DRAWN, Findings, Miss
from pipeline_cli.learning.reports.looks import Look, Picture
from pipeline_cli.learning.reports.mistakes import given_to_model, place_of
from pipeline_cli.learning.reports.outlook import Outlook
from pipeline_cli.learning.reports.previews import registered_previews
from pipeline_cli.learning.reports.summary import TrainingSummary
from pipeline_cli.learning.reports.templates import environment, stylesheet
from pipeline_cli.learning.reports.weak_groups import weak_groups
from pipeline_cli.learning.scoring.held_out import HeldOut
from pipeline_cli.learning.scoring.overlap import SEEN, UNSEEN
from pipeline_cli.learning.scoring.ranges import SplitScores
from pipeline_cli.learning.supervision.examples import Examples
from pipeline_cli.learning.tasks.base import Task, score_names
from pipeline_cli.learning.tasks.sections import Listing, Matrix, Scatter, figure

_FIELDS_SHOWN = 6  # beside each mistake; more would not fit the page
_IMPORTANCES_SHOWN = 20  # fields; metrics.json has them all


def render_report(
    examples: Examples,
    summary: TrainingSummary,
    metrics: Mapping[str, Any],
    judged: Mapping[str, SplitScores],
    findings: Findings,
    held_out: HeldOut,
    look_ahead: Callable[[], Outlook | None],
) -> str:
    planner, history, split = examples.engine.planner, metrics["history"], next(iter(judged), "train")
    has_own_baseline = any(found.forecasts for found in judged.values())
    names = ["loss", *score_names(findings.tasks)]
    template = environment().get_template("report.html.j2")
    return template.render(
        name=planner.spec.document.name,
        stylesheet=stylesheet(),
        summary=summary,
        supervision=examples.supervision,
        metrics=metrics,
        judged=judged,
        scores={part: found.scores | metrics.get(part, {}) for part, found in judged.items()},
        names=names,
        seen={part: count for part in judged if (count := metrics.get(part, {}).get(SEEN))},
        unseen=[part for part in judged if f"{UNSEEN}loss" in metrics.get(part, {})],
        failures=[f"On {name}, {it}." for name, found in judged.items() for it in found.failures(findings.tasks)],
        baseline=next((it.baseline for it in registered_previews if it.baseline and has_own_baseline), None),
        curves=[charts.learning_curve(history, name) for name in names],
        split=split,
        targets=[_target(examples, task, findings, held_out, split, look_ahead) for task in findings.tasks]
        if judged
        else [],
        fields=_fields(examples, findings, held_out, metrics["importance"]) if "importance" in metrics else None,
        splits={name: _remark(count_split(planner, name)) for name in planner.rows},
        skipped=len(examples.engine.log.skipped) + len(planner.table.faults),
        time=summary.time,
        spec=to_yaml(resolved(planner.spec.document)),
    )


def _remark(count: SplitCount) -> str:
    return f", {'' if count.exact else 'at most '}{count.records:,} records"


def _fields(
    examples: Examples, findings: Findings, held_out: HeldOut, importance: Mapping[str, float]
) -> dict[str, Any]:
    """For a model of tables: which fields it leans on, and at which of their values it is weak."""
    (split, sample), *_ = held_out.samples().items()
    largest = max(importance.values())
    bars = [(name, rise, max(rise, 0) / largest if largest > 0 else 0) for name, rise in importance.items()]
    return {
        "split": split,
        "bars": bars[:_IMPORTANCES_SHOWN],
        "more": max(0, len(bars) - _IMPORTANCES_SHOWN),
        "groups": weak_groups(examples.engine, held_out.plans[split], findings.tasks, sample, importance),
    }


def _target(
    examples: Examples,
    task: Task,
    findings: Findings,
    held_out: HeldOut,
    split: str,
    look_ahead: Callable[[], Outlook | None],
) -> dict[str, Any]:
    section = findings.observers[task.field].section()
    scatters = [part for part in section.parts if isinstance(part, Scatter)]
    return {
        "title": section.title,
        "of": f" of {task.field}" if len(findings.tasks) > 1 else "",
        "charts": [charts.chart(it.title, it.x_label, {split: it.points}, joined=False) for it in scatters],
        "added": [(maker, maker.charts(look_ahead)) for maker in findings.chart_makers[task.field]],
        "matrices": [part for part in section.parts if isinstance(part, Matrix)],
        "listings": [part for part in section.parts if isinstance(part, Listing)],
        "calibration": calibration_check(task, held_out),
        "mistakes": [_mistake(examples, task, miss, findings) for miss in findings.worst[task.field][:MISTAKES_DRAWN]],
    }


def _mistake(examples: Examples, task: Task, miss: Miss, findings: Findings) -> dict[str, Any]:
    table, own = examples.engine.planner.table, findings.parts.table
    features = examples.features
    # A record is known by its dates, and a feature that was made from another field by that field.
    sources = [
        *(name for name, it in table.fields.items() if it.zone),
        *(min(it.kind.follows or [name]) for name, it in features.items()),
    ]
    names = [name for name in dict.fromkeys(sources) if name in own.fields and own.fields[name].shape == ()]
    values = {name: own.shown(name, miss.position) for name in names[:_FIELDS_SHOWN]}
    return {
        "where": place_of(findings.parts, miss.position),
        "in_words": task.in_words(miss.target, miss.output),
        "card": _card(examples, task, miss, findings),
        "fields": {name: figure(it) if isinstance(it, float) else str(it)[:60] for name, it in values.items()},
    }


def _card(examples: Examples, task: Task, miss: Miss, findings: Findings) -> str | None:
    if not (sample := given_to_model(examples, miss, findings)):
        return None

    def with_answers(look: Look) -> list[Look]:
        answers = task.pictures(look.image, miss.target, miss.output) if isinstance(look, Picture) else {}
        return [look, *(Picture(image, note=note) for note, image in answers.items())]

    return cards.card(sample.records[0], sample, with_answers, captions=False)
