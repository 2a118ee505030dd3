"""Trains or resumes one run: checks its folder, records its spec and data, fits the model, and scores it."""

from __future__ import annotations

import importlib.util
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pipeline_cli.adapters.tensorflow.cluster.team import Team
from pipeline_cli.compiler.plan.planner import Planner
from pipeline_cli.compiler.plan.sequence import DEFAULT_BATCH, after_batch_functions, is_batched, is_shuffled
from pipeline_cli.core.diagnostics import SpecError, notices, refusal
from pipeline_cli.core.wording import install_hint, listing
from pipeline_cli.engine.engine import Engine
from pipeline_cli.engine.file_hashes import FileHashes
from pipeline_cli.io.atomic_writes import replacing
from pipeline_cli.learning.learner import EpochWatcher, Learner, ScoredBatch, TrainedModel, Training
from pipeline_cli.learning.runs.membership import Membership
from pipeline_cli.learning.runs.parts import registered_parts
from pipeline_cli.learning.runs.provenance import (
    data_changes,
    fingerprint_data,
    implied_options,
    snapshot_for_run,
    spec_changes,
)
from pipeline_cli.learning.runs.run_folder import RunFolder, fitted_values
from pipeline_cli.learning.scoring.overlap import Overlap
from pipeline_cli.learning.scoring.scorer import score_split
from pipeline_cli.learning.supervision.examples import Examples
from pipeline_cli.learning.tasks.base import Task
from pipeline_cli.learning.training.agreement import check_agreement, share_checkpoint
from pipeline_cli.learning.training.data_guard import DataGuard
from pipeline_cli.learning.training.results import write_results
from pipeline_cli.learning.training_data import TrainingData


def train(
    planner: Planner,
    folder: RunFolder,
    learner: Learner,
    watcher: EpochWatcher,
    *,
    resume: bool,
    optimize: bool = True,
    start: Path | None = None,
    folds: int | None = None,
) -> dict[str, Any]:
    """Returns the content of metrics.json. `start` is a checkpoint of the same spec, made in another folder.

    The run remembers how many `folds` are to follow it.
    """
    document, team = planner.spec.document, learner.team
    is_chief = team is None or team.is_chief
    assert document.train is not None
    folder.refuse_if_taken(resume=resume)
    if document.train.tensorboard and importlib.util.find_spec("tensorboard") is None:
        hint = install_hint("tensorboard")
        raise planner.spec.refusal(
            SpecError("missing-module", "TensorBoard is not installed", hint, ("train", "tensorboard"))
        )
    engine = Engine(planner)
    engine.plan("train")
    files = FileHashes(planner.store)
    fingerprint = fingerprint_data(planner, files)
    if team:
        check_agreement(team, planner, fingerprint, learner.device_count)
    metrics = _result_so_far(planner, folder, fingerprint, resume=resume) if is_chief else None
    if team:
        metrics = team.from_chief(metrics)
    if metrics:
        if not folds or len(metrics.get("folds", ())) == folds:
            notices.info("This run is already finished. Raise train.epochs to go on.")
        return dict(metrics)
    if team:
        share_checkpoint(team, folder)
        if not folder.checkpoint.exists():
            _share_fitted(team, engine)
    data = _training_data(engine, folder, optimize=optimize)
    training, is_resumed = learner.prepare(data), folder.checkpoint.exists()
    if is_resumed and folder.facts()["backbone"] != training.backbone_digest:
        message = "this run cannot be resumed, since the pretrained network's weights have changed"
        raise refusal("changed-run", message, folder.path, hint="Choose a new --output.")
    if team and not team.is_chief:
        if is_resumed:
            training.restore(folder.checkpoint)
        training.fit(folder.checkpoint, watcher, lambda: None)
        return dict(team.from_chief())
    _announce(data, training)
    resumed = folder.membership() if is_resumed else None
    membership, hashes = Membership.of(files, data.plans, data.examples.supervision, resumed)
    planner = data.examples.engine.planner
    snapshot = snapshot_for_run(planner, files)
    refuse_changes(folder, folder.content_changes(membership, snapshot))
    with folder.claimed(planner):
        folder.refuse_if_taken(resume=resume)
        if folder.checkpoint.exists():
            training.restore(folder.checkpoint)
        elif start:
            training.restore(start)
        supervision = replace(data.examples.supervision, tasks=data.tasks)
        facts = {"backbone": training.backbone_digest, "folds": folds}
        folder.begin(planner, supervision, data.plans["train"], fingerprint, membership, snapshot, **facts)
        model = training.fit(folder.checkpoint, DataGuard(files, watcher), lambda: _publish(folder, training.history))
        files.check_unchanged()
        with replacing(folder.path / learner.model_file) as temporary:
            model.save(temporary)
        choose_thresholds(model, data)
        overlaps = {
            split: Overlap(data.plans[split], membership.was_trained_on(hashes[split]), model.tasks)
            for split in hashes
            if split != "train"
        }
        metrics = write_results(training, model, data, folder, overlaps, files)
    return dict(team.from_chief(metrics)) if team else metrics


def _result_so_far(
    planner: Planner, folder: RunFolder, fingerprint: dict[str, Any], *, resume: bool
) -> dict[str, Any] | None:
    """The metrics, if there is nothing left to do. Raises PipeError if the folder's run cannot go on."""
    if not folder.has_trained:
        if resume:
            notices.info("There is no checkpoint in %s, so training starts from the beginning.", folder.shown)
        return None
    before, now = folder.spec().document, planner.spec.document
    changes = [
        *spec_changes(before, now, implied_options(planner)),
        *data_changes(folder.read("data.json"), fingerprint),
    ]
    refuse_changes(folder, changes)
    folder.warn_of_changed_environment(now)
    if folder.facts()["finished"] and before.train and now.train and before.train.epochs == now.train.epochs:
        return folder.read("metrics.json")
    if not folder.checkpoint.exists():
        raise refusal("bad-run", "this run has no checkpoint to go on from", folder.path)
    return None


def refuse_changes(folder: RunFolder, changes: list[str]) -> None:
    if changes:
        message = f"this run cannot be resumed, since its spec or data changed: {'; '.join(changes)}"
        raise refusal("changed-run", message, folder.path, hint="Undo the change, or choose a new --output.")


def _share_fitted(team: Team, engine: Engine) -> None:
    """All machines prepare records with the values that the run keeps."""
    if team.is_chief:
        team.from_chief(fitted_values(Examples.of(engine).engine.planner))
        return
    for key, value in team.from_chief().items():
        engine.planner.learn(key, value)


def _training_data(engine: Engine, folder: RunFolder, *, optimize: bool) -> TrainingData:
    if not folder.checkpoint.exists():
        return TrainingData.of(engine, optimize=optimize)
    planner = folder.planner_as_trained(engine.planner)
    return TrainingData.of(Engine(planner), folder.supervision(planner.spec.document), optimize=optimize)


def _announce(data: TrainingData, training: Training) -> None:
    engine, supervision = data.examples.engine, data.examples.supervision
    steps = engine.planner.steps
    if not is_shuffled(steps):
        where = " after the function that takes batches, which sees the records in order"
        notices.info("The spec has no shuffle, so train is shuffled%s.", where if after_batch_functions(steps) else "")
    if not is_batched(steps, "train"):
        notices.info("The spec has no batch, so records are batched by %d.", DEFAULT_BATCH)
    notices.info("Features: %s", ", ".join(supervision.features))
    for name, why in supervision.left_out.items():
        notices.info("'%s' is left out, since %s. To use it, list it under `features`.", name, why)
    notices.info("Target: %s", ", ".join(f"{task.field} ({task.describe()})" for task in data.tasks))
    size = f" with {training.parameters:,} parameters" if training.parameters else ""
    notices.info("Model: %s%s, on %s", training.model_name, size, training.devices)
    for part in registered_parts:
        part.announce(engine, data.plans.values())


def _publish(folder: RunFolder, history: list[dict[str, Any]]) -> None:
    if history:
        folder.write("metrics.json", {"history": history})
        folder.write_history(history)
    folder.publish()


def choose_thresholds(model: TrainedModel, data: TrainingData) -> None:
    """Gives the model's tasks those that `auto` asks for: by validation, or else by train, and never by test."""
    wanted = [task.field for task in data.tasks if task.options.threshold == "auto"]
    if not wanted:
        return
    split = "validation" if "validation" in data.plans else "train"
    batches: list[ScoredBatch] = []
    score_split(model, data.examples, data.plans[split], lambda batch: batches.append(replace(batch, features={})))

    def tuned(task: Task) -> Task:
        targets = np.concatenate([batch.targets[task.field] for batch in batches])
        outputs = np.concatenate([batch.outputs[task.field] for batch in batches])
        task = task.tuned(targets, outputs)
        chosen = listing([f"{it:.3g}" for it in task.target.thresholds or ()], 8)
        notices.info("The best F1 for '%s' on %s is at the threshold %s.", task.field, split, chosen)
        return task

    model.tasks = tuple(tuned(task) if task.field in wanted else task for task in data.tasks)
