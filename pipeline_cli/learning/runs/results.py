"""Scores a trained model on its held-out splits, and writes the metrics and the report."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from pipeline_cli.io.atomic_writes import write_text
from pipeline_cli.learning.learners.keras.fitting.checkpoints import RunState
from pipeline_cli.learning.learners.keras.fitting.trainer import Trainer
from pipeline_cli.learning.reports.findings import Findings
from pipeline_cli.learning.reports.report import render_report
from pipeline_cli.learning.runs.overlap import Overlap, warn_of_leak
from pipeline_cli.learning.runs.run_folder import RunFolder
from pipeline_cli.learning.scoring.ranges import Evaluator, SplitScores
from pipeline_cli.learning.snapshots.file_hashes import FileHashes
from pipeline_cli.modalities.time.baseline import last_values


def write_results(
    trainer: Trainer, folder: RunFolder, progress: RunState, overlaps: Mapping[str, Overlap], files: FileHashes
) -> dict[str, Any]:
    """Finishes the folder, and returns the content of metrics.json. `overlaps` has each held-out split."""
    judged, findings = _judge(trainer, overlaps)
    files.check_unchanged()
    metrics: dict[str, Any] = {"history": progress.history}
    for split, overlap in overlaps.items():
        scores = judged[split].scores if split in judged else {}
        metrics[split] = scores | overlap.results()
        warn_of_leak(split, metrics[split], trainer.engine.planner.spec.document)
    metrics["baseline"], metrics["interval"] = {}, {}
    for split, found in judged.items():
        metrics["baseline"][split] = found.baseline
        metrics["interval"][split] = {name: list(bounds) for name, bounds in found.interval.items()}
        found.warn(split, trainer.tasks)
    if progress.best_epoch:
        metrics["best_epoch"] = progress.best_epoch
    write_text(folder.path / "report.html", render_report(trainer, metrics, judged, findings))
    folder.write_history(progress.history)
    folder.write("metrics.json", metrics)
    folder.finish(trainer.tasks)
    return metrics


def _judge(trainer: Trainer, overlaps: Mapping[str, Overlap]) -> tuple[dict[str, SplitScores], Findings]:
    """The held-out splits that have records, or train if none is held out."""
    splits = [split for split in overlaps or ["train"] if trainer.plans[split].result.count.size]
    # Looking at mistakes shapes the next model, so those of test are shown only if there is no validation.
    shown = splits[0] if splits else "train"
    evaluator, judged = Evaluator(trainer.tasks), {}
    findings = Findings(trainer.tasks, trainer.examples.features, trainer.plans[shown])
    for split in splits:
        watchers = [evaluator.add]
        if split == shown:
            watchers.append(findings.add)
        if split in overlaps:
            watchers.append(overlaps[split].add)
        evaluator.last_values = last_values(trainer.examples, trainer.tasks, split)
        judged[split] = evaluator.finish(trainer.scorer(split).run(*watchers))
    return judged, findings
