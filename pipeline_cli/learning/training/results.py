"""Scores a trained model on its held-out splits, and writes the metrics, the intervals and the report."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from pipeline_cli.engine.file_hashes import FileHashes
from pipeline_cli.io.atomic_writes import write_text
from pipeline_cli.learning.learner import ScoredBatch, TrainedModel, Training
from pipeline_cli.learning.reports.findings import Findings
from pipeline_cli.learning.reports.mistakes import Outcomes
from pipeline_cli.learning.reports.outlook import Outlook, outlook_of
from pipeline_cli.learning.reports.report import render_report
from pipeline_cli.learning.reports.summary import InputWait, TrainingSummary
from pipeline_cli.learning.runs.mistakes import Mistakes, SplitMistakes
from pipeline_cli.learning.runs.parts import baseline_outputs
from pipeline_cli.learning.runs.run_folder import RunFolder, fitted_values
from pipeline_cli.learning.runs.trained import TrainedRun
from pipeline_cli.learning.scoring.held_out import HeldOut
from pipeline_cli.learning.scoring.intervals import INTERVALS
from pipeline_cli.learning.scoring.overlap import Overlap, warn_of_leak
from pipeline_cli.learning.scoring.ranges import Evaluator, SplitScores
from pipeline_cli.learning.scoring.scorer import score_split
from pipeline_cli.learning.training_data import TrainingData


def write_results(
    training: Training,
    model: TrainedModel,
    data: TrainingData,
    folder: RunFolder,
    overlaps: Mapping[str, Overlap],
    files: FileHashes,
) -> dict[str, Any]:
    """Finishes the folder, and returns the content of metrics.json. `overlaps` has each held-out split."""
    held_out = HeldOut(model, data.examples, training.out_of_fold())
    judged, findings, mistakes = _score_splits(model, data, overlaps, held_out)
    files.check_unchanged()
    metrics: dict[str, Any] = {"history": training.history}
    for split, overlap in overlaps.items():
        scores = judged[split].scores if split in judged else {}
        metrics[split] = scores | overlap.results()
        warn_of_leak(split, metrics[split], data.examples.engine.planner.spec.document)
    metrics["baseline"], metrics["interval"] = {}, {}
    for split, found in judged.items():
        metrics["baseline"][split] = found.baseline
        metrics["interval"][split] = {name: list(bounds) for name, bounds in found.interval.items()}
        found.warn(split, model.tasks)
    if training.best_epoch:
        metrics["best_epoch"] = training.best_epoch
    if importance := held_out.importances():
        metrics["importance"] = importance
    if calibrations := held_out.calibrations():
        folder.write(INTERVALS, {name: it and it.to_json() for name, it in calibrations.items()})

    @functools.cache
    def look_ahead() -> Outlook | None:
        supervision = replace(data.examples.supervision, tasks=tuple(model.tasks), weight=None)
        planner, profile = data.examples.engine.planner, folder.profile()
        fields, fitted = dict(planner.table.fields), fitted_values(planner)
        run = TrainedRun(planner.spec, supervision, fields, fitted, profile, planner.store, planner.rows.keys)
        return outlook_of(run, data.plans["train"], model, calibrations)

    report = render_report(data.examples, _summary(training), metrics, judged, findings, held_out, look_ahead)
    write_text(folder.path / "report.html", report)
    mistakes.save(folder)
    folder.write_history(training.history)
    folder.write("metrics.json", metrics)
    folder.finish(model.tasks)
    return metrics


def _summary(training: Training) -> TrainingSummary:
    seconds, waited = (sum(epoch[key] for epoch in training.history) for key in ("seconds", "input_wait_seconds"))
    time = InputWait(seconds, waited, *training.input_delays())
    is_out_of_fold = training.out_of_fold() is not None
    return TrainingSummary(training.model_name, training.parameters, training.devices, time, is_out_of_fold)


def _score_splits(
    model: TrainedModel, data: TrainingData, overlaps: Mapping[str, Overlap], held_out: HeldOut
) -> tuple[dict[str, SplitScores], Findings, Mistakes]:
    """The held-out splits that have records, or train if none is held out."""
    splits = [split for split in overlaps or ["train"] if data.plans[split].result.count.size]
    # Looking at mistakes shapes the next model, so the report has those of test only if there is no validation.
    shown = splits[0] if splits else "train"
    judged, mistakes = {}, Mistakes()
    findings = {split: Findings(model.tasks, data.examples.features, data.plans[split]) for split in splits or [shown]}
    for split in splits:
        last_values = baseline_outputs(data.examples, model.tasks, split)
        evaluator = Evaluator(model.tasks, last_values, data.plans[split].table.source_positions)
        outcomes = Outcomes(model.tasks)
        watchers: list[Callable[[ScoredBatch], None]] = [evaluator.add, findings[split].add, outcomes.add]
        if split in overlaps:
            watchers += [overlaps[split].add, *held_out.watchers(data.plans[split], overlaps[split].is_unseen)]
        judged[split] = evaluator.finish(score_split(model, data.examples, data.plans[split], *watchers))
        targets = {task.field: outcomes.mistakes(data.examples, task, findings[split]) for task in model.tasks}
        mistakes.splits[split] = SplitMistakes(failures=judged[split].failures(model.tasks), targets=targets)
    return judged, findings[shown], mistakes
