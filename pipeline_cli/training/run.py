"""A whole run, from a checked spec to a finished folder."""

from __future__ import annotations

import importlib.util
from typing import Any

import tensorflow as tf

from pipeline_cli.diagnostics import Mistake, notices, refusal
from pipeline_cli.engine.engine import Engine
from pipeline_cli.files import replacing, write_text
from pipeline_cli.plan.planner import Planner
from pipeline_cli.runtime.devices import Placement
from pipeline_cli.training.findings import Findings
from pipeline_cli.training.fitting import Fitting, Watcher
from pipeline_cli.training.membership import SEEN, Membership, Overlap
from pipeline_cli.training.provenance import data_changes, fingerprint_data, implied_options, spec_changes
from pipeline_cli.training.reopening import as_in_run
from pipeline_cli.training.report import render_report
from pipeline_cli.training.run_folder import RunFolder
from pipeline_cli.training.trainer import Trainer


def train(
    planner: Planner, folder: RunFolder, placement: Placement, watcher: Watcher, *, resume: bool, optimize: bool = True
) -> dict[str, Any]:
    """Returns the content of metrics.json."""
    document, supervision, goal = planner.spec.document, None, None
    assert document.train is not None
    folder.refuse_if_taken(resume=resume)
    if document.train.tensorboard and importlib.util.find_spec("tensorboard") is None:
        hint = "Install pipe with its `tensorboard` extra."
        raise planner.spec.refusal(
            Mistake("missing-module", "TensorBoard is not installed", hint, ("train", "tensorboard"))
        )
    engine = Engine(planner)
    engine.plan("train")
    data = fingerprint_data(planner)
    if folder.checkpoint.exists() or folder.model.exists():
        before = folder.spec().document
        changes = [
            *spec_changes(before, document, implied_options(planner)),
            *data_changes(folder.read("data.json"), data),
        ]
        if changes:
            message = f"this run cannot be resumed, since its spec or data changed: {'; '.join(changes)}"
            raise refusal("changed-run", message, folder.path, hint="Undo the change, or choose a new --output.")
        if folder.facts()["finished"] and before.train and before.train.epochs == document.train.epochs:
            notices.info("This run is already finished. Raise train.epochs to go on.")
            return dict(folder.read("metrics.json"))
        if not folder.checkpoint.exists():
            raise refusal("bad-run", "this run has no checkpoint to go on from", folder.path)
        planner, supervision, goal = as_in_run(planner, folder), folder.supervision(), folder.goal()
        engine = Engine(planner)
    elif resume:
        notices.info("There is no checkpoint in %s, so training starts from the beginning.", folder.shown)
    trainer = Trainer(engine, placement, supervision, goal, optimize=optimize)
    trainer.announce()
    membership, hashes = Membership.of(trainer.plans, trainer.examples.supervision)
    overlaps = {split: Overlap(membership, trainer.plans[split], hashes[split]) for split in trainer.scorers}
    with folder.claimed(), tf.device(None if placement.mirrored else placement.devices[0]):
        folder.refuse_if_taken(resume=resume)
        fitting = Fitting(trainer, folder, watcher)
        fitted = {key: value for key, value in planner.learned.items() if "@" not in key}
        folder.start(document, trainer.facts(), fitted, data)
        membership.save(folder.records)
        folder.publish()
        fitting.run()
        return _finish(trainer, folder, fitting, overlaps)


def _finish(trainer: Trainer, folder: RunFolder, fitting: Fitting, overlaps: dict[str, Overlap]) -> dict[str, Any]:
    with replacing(folder.model) as temporary:
        trainer.model.save(temporary)
    progress = fitting.progress
    metrics: dict[str, Any] = {"history": progress.history}
    findings = {}
    for split, scorer in (trainer.scorers or {"train": trainer.scorer_for_train()}).items():
        findings[split] = Findings(trainer.goal, trainer.examples.features)
        watchers = [findings[split].add, *([overlaps[split].add] if split in overlaps else [])]
        findings[split].scores = scorer.run(*watchers) if scorer.feed.plan.result.count.size else {}
    metrics |= {split: {**findings[split].scores, SEEN: overlap.count} for split, overlap in overlaps.items()}
    if progress.best_epoch:
        metrics["best_epoch"] = progress.best_epoch
    write_text(folder.path / "report.html", render_report(trainer, metrics, findings))
    folder.write_history(progress.history)
    folder.write("metrics.json", metrics)
    folder.finish()
    return metrics
