"""Chooses what a run keeps of a split's mistakes: the worst, the suspect labels, and the records of each cell."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pipeline_cli.core.diagnostics import shown_path
from pipeline_cli.core.fields import Count, Schema
from pipeline_cli.learning.learner import ScoredBatch
from pipeline_cli.learning.predicting.parts import Parts
from pipeline_cli.learning.reports.embedding import picture_uri
from pipeline_cli.learning.reports.findings import Findings, Miss, with_excess_losses
from pipeline_cli.learning.reports.looks import Picture
from pipeline_cli.learning.reports.previews import Sample, preview_of
from pipeline_cli.learning.runs.mistakes import Records, Scored, TargetMistakes
from pipeline_cli.learning.supervision.examples import Examples
from pipeline_cli.learning.tasks.base import Task
from pipeline_cli.learning.tasks.classification import Classification
from pipeline_cli.learning.tasks.sections import Listing, Matrix, share
from pipeline_cli.steps.flow import Flow

# A number, or a whole array of classes, is never quite right, so its loss must be this many times the median.
OUTLYING_LOSS = 20
_SURE = 0.9  # the probability of a wrong class or tag at which the label is in doubt
_MOST_IN_CELLS = 5000  # records of one confusion matrix, shared evenly among its cells; under 1 MB in the file
_MOST_POINTS = 240  # of a forecast, which is about one for each pixel of its chart
_OUTCOME = np.dtype(
    [("position", "i8"), ("loss", "f4"), ("is_wrong", "?"), ("actual", "i4"), ("predicted", "i4"), ("chance", "f4")]
)


class Outcomes:
    """Watches the scored batches of a split, and notes a few numbers for each record and target."""

    def __init__(self, tasks: Sequence[Task]) -> None:
        self._tasks, self._batches = tasks, {task.field: list[np.ndarray]() for task in tasks}

    def add(self, batch: ScoredBatch) -> None:
        batch = with_excess_losses(self._tasks, batch)
        for task in self._tasks:
            targets, outputs = batch.targets[task.field], batch.outputs[task.field]
            found = np.zeros(len(batch.positions), _OUTCOME)
            found["position"], found["loss"] = batch.positions, batch.losses[task.field]
            found["is_wrong"] = task.is_wrong(targets, outputs)
            if isinstance(task, Classification):
                found["actual"], found["predicted"] = task.actual(targets), task.chosen(outputs)
                found["chance"] = outputs[np.arange(len(found)), found["predicted"]]
            self._batches[task.field].append(found)

    def mistakes(self, examples: Examples, task: Task, findings: Findings) -> TargetMistakes:
        """`findings` has watched the same batches."""
        outcomes, section = np.concatenate(self._batches[task.field]), findings.observers[task.field].section()
        matrices = [part for part in section.parts if isinstance(part, Matrix)]
        median = float(np.median(outcomes["loss"]))
        worst = [_scored(examples, task, miss, findings, median) for miss in findings.worst[task.field]]
        has_cells = matrices and isinstance(task, Classification)
        return TargetMistakes(
            worst=Records(count=len(np.unique(outcomes["position"][outcomes["is_wrong"]])), kept=worst),
            matrices=matrices,
            listings=[part for part in section.parts if isinstance(part, Listing)],
            cells=_cells(outcomes, task.target.classes, matrices[0].names, findings.parts) if has_cells else {},
        )


def _cells(outcomes: np.ndarray, classes: Sequence[str], drawn: Sequence[str], parts: Parts) -> dict[str, Records]:
    """The records of each cell of a matrix that has these of the classes."""
    places = np.array([drawn.index(name) if name in drawn else -1 for name in classes])
    outcomes = outcomes[(places[outcomes["actual"]] >= 0) & (places[outcomes["predicted"]] >= 0)]
    cells = places[outcomes["actual"]] * len(drawn) + places[outcomes["predicted"]]
    order = np.lexsort((-outcomes["loss"], cells))
    outcomes, cells = outcomes[order], cells[order]
    ranks = np.arange(len(cells)) - np.searchsorted(cells, cells)
    kept = np.sort(np.argsort(ranks, kind="stable")[:_MOST_IN_CELLS])
    counts, found = np.bincount(cells), dict[str, Records]()
    rows = zip(cells[kept].tolist(), parts.sources(outcomes["position"][kept]).tolist(), outcomes[kept], strict=True)
    for cell, source, it in rows:
        row, column = divmod(cell, len(drawn))
        scored = Scored(
            source=source,
            part=int(it["position"]) if parts.nodes else None,
            loss=float(it["loss"]),
            truth=drawn[row],
            prediction=f"{drawn[column]} ({share(it['chance'])})",
        )
        found.setdefault(f"{row}-{column}", Records(count=int(counts[cell]), kept=[])).kept.append(scored)
    return found


def _scored(examples: Examples, task: Task, miss: Miss, findings: Findings, median_loss: float) -> Scored:
    truth, prediction = task.in_words(miss.target, miss.output)
    series = {"true": miss.target, "predicted": miss.output} if not task.has_classes and miss.output.size > 1 else {}
    return Scored(
        source=int(findings.parts.sources(np.array([miss.position]))[0]),
        part=miss.position if findings.parts.nodes else None,
        loss=miss.loss,
        truth=truth,
        prediction=prediction,
        where=place_of(findings.parts, miss.position),
        is_suspect=_is_suspect(task, miss, median_loss),
        series={name: values.ravel()[:_MOST_POINTS].tolist() for name, values in series.items()},
        pictures=_pictures(examples, task, miss, findings) if task.per_pixel else {},
    )


def _is_suspect(task: Task, miss: Miss, median_loss: float) -> bool:
    if isinstance(task, Classification):
        return bool(miss.output[task.chosen(miss.output[None])[0]] >= _SURE)
    if task.output_kind == "tags":
        return bool(np.abs(miss.output - miss.target).max() >= _SURE)
    return miss.loss > OUTLYING_LOSS * median_loss


def _pictures(examples: Examples, task: Task, miss: Miss, findings: Findings) -> dict[str, str]:
    name, sample = findings.thumbnail, given_to_model(examples, miss, findings)
    if not (name and sample and (preview := preview_of(name, sample.fields[name]))):
        return {}
    for look in preview.looks(name, sample.records[0], sample):
        if isinstance(look, Picture):
            pictures = {name: look.image, **task.pictures(look.image, miss.target, miss.output)}
            return {word: picture_uri(picture) for word, picture in pictures.items()}
    return {}


def given_to_model(examples: Examples, miss: Miss, findings: Findings) -> Sample | None:
    """The feature that is drawn for it. One that is made of a file and is no picture of it gets the file too."""
    if not (name := findings.thumbnail) or miss.drawn is None:
        return None
    field, table = examples.features[name], findings.parts.table
    singles = [] if field.is_raster else [it for it in table.columns if table.fields[it].shape == ()]
    record = {it: table.columns[it].take(np.array([miss.position]))[0] for it in singles} | {name: miss.drawn}
    # A picture is spread over its own range, but one range for channels that were scaled differently would tint it.
    field = field if field.has_channel_bounds else replace(field, bounds=None)
    flow = Flow(Schema({it: table.fields[it] for it in singles} | {name: field}), Count(1))
    return Sample([record], flow, plan=findings.plan)


def place_of(parts: Parts, position: int) -> str:
    """A record's file and row, and which part of that it is."""
    positions = np.array([position])
    file, row = parts.source.locate(int(parts.sources(positions)[0]))
    if file is None:
        source = f"record {row}"
    else:
        names = shown_path(file).split("/")
        # A file that is one record keeps its folder, which often names its class.
        source = f"{names[-1]}:{row}" if row else "/".join(names[-2:])
    return ", ".join([source, *(f"{name} {cells[0]}" for name, cells in parts.columns(positions).items())])
