"""A whole run, from a checked spec to a finished folder."""

from __future__ import annotations

import importlib.util
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pipeline_cli.adapters.tensorflow.cluster.agreement import check_agreement, share_checkpoint
from pipeline_cli.adapters.tensorflow.cluster.team import Team
from pipeline_cli.adapters.tensorflow.devices import Placement
from pipeline_cli.compiler.plan.dependencies import nodes_for
from pipeline_cli.compiler.plan.planner import Planner
from pipeline_cli.core.diagnostics import SpecError, notices, refusal
from pipeline_cli.core.wording import install_hint, listing
from pipeline_cli.engine.engine import Engine
from pipeline_cli.io.atomic_writes import replacing
from pipeline_cli.learning.learners.keras.fitting.epochs import EpochWatcher, Fitting
from pipeline_cli.learning.learners.keras.fitting.trainer import Trainer
from pipeline_cli.learning.predicting.drift import TrainingProfile
from pipeline_cli.learning.runs.data_guard import DataGuard
from pipeline_cli.learning.runs.membership import Membership
from pipeline_cli.learning.runs.overlap import Overlap
from pipeline_cli.learning.runs.provenance import (
    data_changes,
    fingerprint_data,
    has_unhashed_files,
    implied_options,
    spec_changes,
)
from pipeline_cli.learning.runs.reopening import as_in_run
from pipeline_cli.learning.runs.results import write_results
from pipeline_cli.learning.runs.run_folder import RunFolder, run_facts
from pipeline_cli.learning.runs.saved_runs import snapshot_for_run
from pipeline_cli.learning.scoring.scorer import ScoredBatch
from pipeline_cli.learning.snapshots.file_hashes import FileHashes
from pipeline_cli.learning.snapshots.file_lists import file_changes
from pipeline_cli.learning.snapshots.locks import LOCK, read_lock, write_lock
from pipeline_cli.learning.snapshots.snapshots import Snapshot
from pipeline_cli.learning.supervision.examples import Examples
from pipeline_cli.learning.tasks.base import Task
from pipeline_cli.modalities.time.time_steps import time_steps_of
from pipeline_cli.steps.fields.categorize import Categorize


def train(
    planner: Planner,
    folder: RunFolder,
    placement: Placement,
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
    document = planner.spec.document
    team = placement.machines.team if placement.machines else None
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
    data = fingerprint_data(planner, files)
    if team:
        check_agreement(team, planner, data, len(placement.devices))
    metrics = _result_so_far(planner, folder, data, resume=resume) if placement.is_chief else None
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
    trainer = _trainer(engine, folder, placement, optimize=optimize)
    if team and not team.is_chief:
        Fitting(trainer, folder, watcher).run()
        return dict(team.from_chief())
    trainer.announce()
    membership, hashes = Membership.of(files, trainer.plans, trainer.examples.supervision)
    snapshot = snapshot_for_run(trainer.engine.planner, files)
    if folder.checkpoint.exists() and has_unhashed_files(folder.read("data.json")):
        refuse_changes(folder, _content_changes(folder, membership, snapshot))
    with folder.claimed(planner), placement.scope():
        folder.refuse_if_taken(resume=resume)
        fitting = Fitting(trainer, folder, DataGuard(files, watcher), start)
        _begin(trainer, folder, data, membership, snapshot, folds)
        fitting.run()
        files.check_unchanged()
        with replacing(folder.model) as temporary:
            trainer.model.save(temporary)
        choose_thresholds(trainer)
        overlaps = {
            split: Overlap(membership, trainer.plans[split], hashes[split], trainer.tasks)
            for split in hashes
            if split != "train"
        }
        metrics = write_results(trainer, folder, fitting.progress, overlaps, files)
    return dict(team.from_chief(metrics)) if team else metrics


def _result_so_far(planner: Planner, folder: RunFolder, data: dict[str, Any], *, resume: bool) -> dict[str, Any] | None:
    """The metrics, if there is nothing left to do. Raises PipeError if the folder's run cannot go on."""
    if not (folder.checkpoint.exists() or folder.model.exists()):
        if resume:
            notices.info("There is no checkpoint in %s, so training starts from the beginning.", folder.shown)
        return None
    before, now = folder.spec().document, planner.spec.document
    changes = [*spec_changes(before, now, implied_options(planner)), *data_changes(folder.read("data.json"), data)]
    refuse_changes(folder, changes)
    folder.warn_of_changed_variables(now)
    if folder.facts()["finished"] and before.train and now.train and before.train.epochs == now.train.epochs:
        return dict(folder.read("metrics.json"))
    if not folder.checkpoint.exists():
        raise refusal("bad-run", "this run has no checkpoint to go on from", folder.path)
    return None


def refuse_changes(folder: RunFolder, changes: list[str]) -> None:
    if changes:
        message = f"this run cannot be resumed, since its spec or data changed: {'; '.join(changes)}"
        raise refusal("changed-run", message, folder.path, hint="Undo the change, or choose a new --output.")


def _content_changes(folder: RunFolder, membership: Membership, snapshot: Snapshot | None) -> list[str]:
    """By the hashes in the run's lock, or else by those of its records, where data.json has sizes alone."""
    if snapshot and (folder.path / LOCK).exists():
        [locked] = read_lock(folder.path / LOCK).values()
        return list(file_changes(locked.files, snapshot.files))
    saved = Membership.load(folder.records).splits if folder.records.exists() else {}
    return [f"{split} holds other records" for split, held in saved.items() if membership.splits.get(split) != held]


def _fitted(planner: Planner) -> dict[str, Any]:
    return {key: value for key, value in planner.learned.items() if "@" not in key}


def _share_fitted(team: Team, engine: Engine) -> None:
    """All machines prepare records with the values that the run keeps."""
    if team.is_chief:
        team.from_chief(_fitted(Examples.of(engine).engine.planner))
        return
    for key, value in team.from_chief().items():
        engine.planner.learn(key, value)


def _trainer(engine: Engine, folder: RunFolder, placement: Placement, *, optimize: bool) -> Trainer:
    if not folder.checkpoint.exists():
        return Trainer(engine, placement, optimize=optimize)
    planner = as_in_run(engine.planner, folder)
    trainer = Trainer(Engine(planner), placement, folder.supervision(planner.spec.document), optimize=optimize)
    if folder.facts().get("backbone") != trainer.backbone_digest:
        message = "this run cannot be resumed, since the pretrained network's weights have changed"
        raise refusal("changed-run", message, folder.path, hint="Choose a new --output.")
    return trainer


def _begin(
    trainer: Trainer,
    folder: RunFolder,
    data: dict[str, Any],
    membership: Membership,
    snapshot: Snapshot | None,
    folds: int | None,
) -> None:
    planner = trainer.engine.planner
    supervision = replace(trainer.examples.supervision, tasks=trainer.tasks)
    facts = run_facts(planner.schema.fields, supervision, trainer.backbone_digest) | {"folds": folds}
    folder.start(planner.spec.document, facts, _fitted(planner), data)
    membership.save(folder.records)
    _training_profile(trainer).save(folder.training_profile)
    if snapshot:
        write_lock(folder.path / LOCK, {os.path.basename(planner.spec.path): snapshot})
    folder.publish()


def _training_profile(trainer: Trainer) -> TrainingProfile:
    plan = trainer.plans["train"]
    nodes, needed = nodes_for([it for it in plan.nodes if not it.step.selects_records], trainer.examples.features)
    categories = [name for node in nodes if isinstance(node.step, Categorize) for name in node.step.fields]
    return TrainingProfile.of(plan.table, needed & plan.table.fields.keys(), categories, time_steps_of(plan))


def choose_thresholds(trainer: Trainer) -> None:
    """On validation, or else on train. Never on test."""
    wanted = [task.field for task in trainer.tasks if task.options.threshold == "auto"]
    if not wanted:
        return
    split = "validation" if "validation" in trainer.plans else "train"
    batches: list[ScoredBatch] = []
    trainer.scorer(split).run(lambda batch: batches.append(replace(batch, features={})))

    def tuned(task: Task) -> Task:
        targets = np.concatenate([batch.targets[task.field] for batch in batches])
        outputs = np.concatenate([batch.outputs[task.field] for batch in batches])
        task = task.tuned(targets, outputs)
        chosen = listing([f"{it:.3g}" for it in task.target.thresholds or ()], 8)
        notices.info("The best F1 for '%s' on %s is at the threshold %s.", task.field, split, chosen)
        return task

    trainer.tasks = tuple(tuned(task) if task.field in wanted else task for task in trainer.tasks)
