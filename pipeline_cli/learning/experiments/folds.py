"""Cross-validates a run: trains a model for each fold, scores it, and keeps its held-out predictions."""

from __future__ import annotations

import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pipeline_cli.compiler.plan.folds import Fold, pooled_rows
from pipeline_cli.compiler.plan.planner import Planner
from pipeline_cli.compiler.rules.data import empty_dataset
from pipeline_cli.compiler.rules.rule import RuleContext, check_rules
from pipeline_cli.core.diagnostics import raise_errors
from pipeline_cli.engine.engine import Engine
from pipeline_cli.engine.file_hashes import FileHashes
from pipeline_cli.learning.experiments.attempts import fit, quiet_attempt
from pipeline_cli.learning.experiments.out_of_fold import OutOfFold
from pipeline_cli.learning.learner import EpochWatcher, Learner, TrainedModel
from pipeline_cli.learning.reports.findings import with_excess_losses
from pipeline_cli.learning.runs.membership import Membership
from pipeline_cli.learning.runs.mistakes import Mistakes
from pipeline_cli.learning.runs.parts import baseline_outputs
from pipeline_cli.learning.runs.provenance import data_changes, fingerprint_data
from pipeline_cli.learning.runs.run_folder import RunFolder
from pipeline_cli.learning.scoring.overlap import SEEN, UNSEEN, Overlap, warn_of_leak
from pipeline_cli.learning.scoring.ranges import Evaluator, SplitScores
from pipeline_cli.learning.scoring.scorer import score_split
from pipeline_cli.learning.supervision.examples import Examples
from pipeline_cli.learning.training.data_guard import DataGuard
from pipeline_cli.learning.training.training import refuse_changes
from pipeline_cli.learning.training_data import TrainingData

_WORK_FOLDER = "folds"


def cross_validate(
    planner: Planner,
    folds: Sequence[Fold],
    folder: RunFolder,
    learner: Learner,
    watchers: Iterator[EpochWatcher],
    *,
    optimize: bool,
) -> dict[str, Any]:
    """Adds to a finished run, and returns its metrics."""
    metrics = dict(folder.read("metrics.json"))
    if len(metrics.get("folds", ())) == len(folds):
        return metrics
    judged, overlaps, predictions = [], [], OutOfFold(planner.table)
    files, mistakes = FileHashes(planner.store), Mistakes.load(folder)
    refuse_changes(folder, list(data_changes(folder.read("data.json"), fingerprint_data(planner, files))))
    with folder.claimed(planner):
        folder.write("run.json", folder.facts() | {"folds": len(folds)})
        folder.publish()
        with quiet_attempt():
            pooled = Examples.of(Engine(_with_rows(planner, {"train": pooled_rows(planner)})))
        for number, fold in enumerate(folds, 1):
            with quiet_attempt():
                data = TrainingData.of(_engine_for(pooled, fold), pooled.supervision, optimize=optimize)
                # Each keeps its checkpoint until all are done, so a resumed run only scores it again.
                work = folder.path / _WORK_FOLDER / f"{number}-of-{len(folds)}"
                model = fit(learner, data, work, DataGuard(files, next(watchers)))
                scores, overlap = _judged(model, data, predictions, number, files)
                judged.append(scores)
                overlaps.append(overlap)
        files.check_unchanged()
        metrics |= _summary(metrics, judged) | {"suspect_labels": predictions.write(folder.path)}
        metrics["validation"] |= _overlap_of_folds(judged, overlaps)
        warn_of_leak("the folds' validation", metrics["validation"], planner.spec.document)
        mistakes.suspects = predictions.suspects()
        mistakes.save(folder)
        folder.write("metrics.json", metrics)
        shutil.rmtree(folder.path / _WORK_FOLDER)
        folder.publish()
    return metrics


def _with_rows(planner: Planner, rows: Fold) -> Planner:
    return replace(planner, rows=rows, learned={}, errors={}, plans={})


def _engine_for(pooled: Examples, fold: Fold) -> Engine:
    """Everything is fitted anew but the targets' classes, so that a class which only this fold has can be scored."""
    supervision, whole = pooled.supervision, pooled.engine.planner
    planner = _with_rows(whole, fold)
    engine = Engine(planner)
    raise_errors(check_rules(RuleContext(planner), rules=[empty_dataset]))
    for node in engine.resolved_plan(lambda split: supervision.plan(planner, split), "train").nodes:
        if node.step.purpose in ("categories", "tags"):
            classes = {name: fitted for name, fitted in whole.learned[node.id].items() if name in supervision.targets}
            planner.learn(node.id, planner.learned[node.id] | classes)
    return engine


def _judged(
    model: TrainedModel, data: TrainingData, predictions: OutOfFold, number: int, files: FileHashes
) -> tuple[SplitScores, dict[str, float]]:
    """A fold's scores, and the results of its Overlap."""
    membership, hashes = Membership.of(files, data.plans, data.examples.supervision)
    plan, tasks = data.plans["validation"], model.tasks
    overlap = Overlap(plan, membership.was_trained_on(hashes["validation"]), tasks)
    evaluator = Evaluator(tasks, baseline_outputs(data.examples, tasks, "validation"))
    gather = predictions.of_fold(number, plan, tasks)
    watchers = evaluator.add, overlap.add, lambda batch: gather(with_excess_losses(tasks, batch))
    scores = score_split(model, data.examples, plan, *watchers)
    return evaluator.finish(scores, resamples=False), overlap.results()


def _overlap_of_folds(judged: Sequence[SplitScores], overlaps: Sequence[dict[str, float]]) -> dict[str, float]:
    """The records that have a copy in another fold, and the mean scores without them. Empty if there are none."""
    seen = sum(overlap[SEEN] for overlap in overlaps)
    if not seen:
        return {}
    results = {SEEN: seen}
    for name in judged[0].scores:
        pairs = zip(judged, overlaps, strict=True)
        values = [overlap.get(UNSEEN + name) if overlap[SEEN] else fold.scores[name] for fold, overlap in pairs]
        if known := [value for value in values if value is not None]:
            results[UNSEEN + name] = float(np.mean(known))
    return results


def _summary(metrics: Mapping[str, Any], judged: Sequence[SplitScores]) -> dict[str, Any]:
    def over_folds(measure: Callable[[list[float]], Any], folds: list[dict[str, float]]) -> dict[str, float]:
        return {name: float(measure([fold[name] for fold in folds])) for name in folds[0]}

    scores = [fold.scores for fold in judged]
    return {
        "folds": scores,
        "validation": over_folds(np.mean, scores),
        "spread": over_folds(lambda values: np.std(values, ddof=1), scores),
        "baseline": metrics["baseline"] | {"validation": over_folds(np.mean, [fold.baseline for fold in judged])},
        # Folds share most of their training records, so their spread gives no honest range.
        "interval": {split: ranges for split, ranges in metrics["interval"].items() if split != "validation"},
    }
