"""report.html: one page, with nothing loaded from outside it."""

from __future__ import annotations

import base64
import io
from collections import Counter
from collections.abc import Mapping
from typing import Any

import jinja2

from pipeline_cli.diagnostics import shown_path
from pipeline_cli.images.display import fitted, to_picture
from pipeline_cli.plan.counting import count_split
from pipeline_cli.spec.loading import resolved, to_yaml
from pipeline_cli.training import charts
from pipeline_cli.training.findings import Findings, Miss
from pipeline_cli.training.trainer import Trainer

_MOST_CLASSES_DRAWN, _MOST_CLASSES_LISTED, _FIELDS_SHOWN, _THUMBNAIL = 25, 200, 6, 128


def render_report(trainer: Trainer, metrics: Mapping[str, Any], findings: Mapping[str, Findings]) -> str:
    planner, history, classes = trainer.engine.planner, metrics["history"], trainer.goal.classes
    # Looking at mistakes shapes the next model, so those of test are shown only if there is no validation.
    split, found = next(iter(findings.items()))
    seconds, waited = (sum(entry[key] for entry in history) for key in ("seconds", "input_wait_seconds"))
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["figure"] = _figure
    return environment.get_template("report.html.j2").render(
        name=planner.spec.document.name,
        trainer=trainer,
        supervision=trainer.examples.supervision,
        metrics=metrics,
        scores={name: it.scores for name, it in findings.items()},
        frame=charts,
        curves=[_curve(history, name) for name in ["loss", *trainer.train.metric_names(trainer.goal.task)]],
        split=split,
        classes=_per_class(found.confusion, classes),
        confusion=_confusion(found.confusion, classes),
        residuals=None
        if classes
        else charts.chart(
            "True value minus prediction",
            "prediction",
            {split: [(said, real - said) for _, real, said in found.points.tolist()]},
            joined=False,
        ),
        mistakes=[_mistake(trainer, miss) for miss in found.worst],
        splits={name: count_split(planner, name) for name in planner.rows},
        skipped=len(trainer.engine.log.skipped) + len(planner.table.faults),
        seconds=seconds,
        waited=waited,
        spec=to_yaml(resolved(planner.spec.document)),
    )


def _figure(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def _curve(history: list[dict[str, Any]], name: str) -> charts.Chart:
    keys = {"train": name, "validation": f"val_{name}"}
    series = {
        split: [(entry["epoch"], entry[key]) for entry in history] for split, key in keys.items() if key in history[0]
    }
    return charts.chart(name, "epoch", series, joined=True)


def _per_class(confusion: Counter[tuple[int, int]], names: tuple[str, ...]) -> list[dict[str, Any]]:
    real, said = Counter[int](), Counter[int]()
    for (target, predicted), count in confusion.items():
        real[target] += count
        said[predicted] += count
    rows = [
        {
            "name": name,
            "records": real[index],
            "precision": confusion[index, index] / said[index] if said[index] else None,
            "recall": confusion[index, index] / real[index] if real[index] else None,
            "f1": 2 * confusion[index, index] / (real[index] + said[index]) if real[index] else None,
        }
        for index, name in enumerate(names)
    ]
    if len(rows) > _MOST_CLASSES_LISTED:
        return sorted(rows, key=lambda row: (row["f1"] is None, row["f1"]))[:_MOST_CLASSES_LISTED]
    return rows


def _confusion(confusion: Counter[tuple[int, int]], names: tuple[str, ...]) -> dict[str, Any]:
    """With many classes, only those that are confused most."""
    errors, real = Counter[int](), Counter[int]()
    for (target, predicted), count in confusion.items():
        real[target] += count
        errors.update({target: count, predicted: count} if target != predicted else {})
    drawn = sorted(sorted(range(len(names)), key=lambda index: -errors[index])[:_MOST_CLASSES_DRAWN])
    rows = [[(confusion[a, b], confusion[a, b] / max(real[a], 1), a == b) for b in drawn] for a in drawn]
    return {"names": [names[index] for index in drawn], "rows": rows, "is_whole": len(drawn) == len(names)}


def _mistake(trainer: Trainer, miss: Miss) -> dict[str, Any]:
    table, classes = trainer.engine.planner.table, trainer.goal.classes
    file, row = table.locate(miss.position)
    thumbnail = None
    if miss.image is not None:
        picture = io.BytesIO()
        fitted(to_picture(miss.image), _THUMBNAIL).save(picture, "JPEG", quality=90)
        thumbnail = base64.b64encode(picture.getvalue()).decode()
    names = [name for name in trainer.examples.features if name in table.fields and table.fields[name].shape == ()]
    values = {name: table.value(name, miss.position) for name in names[:_FIELDS_SHOWN]}
    return {
        "where": f"record {row}"
        if file is None
        else "/".join(shown_path(file).split("/")[-1 if row else -2 :]) + (f":{row}" if row else ""),
        "target": classes[int(miss.target)] if classes else _figure(miss.target),
        "predicted": classes[int(miss.predicted)] if classes else _figure(miss.predicted),
        "probability": miss.probability,
        "thumbnail": thumbnail,
        "fields": {
            name: _figure(value) if isinstance(value, float) else str(value)[:60] for name, value in values.items()
        },
    }
