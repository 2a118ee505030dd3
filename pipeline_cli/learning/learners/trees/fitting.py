"""Trains the ensemble: an epoch adds a member, and the members are weighed by how they do on the inner folds."""

from __future__ import annotations

import functools
import json
import time
import zipfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pipeline_cli.compiler.spec.document import Document
from pipeline_cli.core.diagnostics import refusal
from pipeline_cli.io.atomic_writes import replacing
from pipeline_cli.learning.learner import EpochWatcher, ScoredBatch, TrainedModel, Training
from pipeline_cli.learning.learners.trees.members import STYLES, Booster, Member, member_parameters
from pipeline_cli.learning.learners.trees.model_text import constant_tree, leaves_in, scaled
from pipeline_cli.learning.learners.trees.models import Trees
from pipeline_cli.learning.learners.trees.objectives import LINKS
from pipeline_cli.learning.learners.trees.records import Records, Sample, gather
from pipeline_cli.learning.learners.trees.trained_model import Head, TreesModel
from pipeline_cli.learning.scoring.numpy_ops import NUMPY_OPS
from pipeline_cli.learning.scoring.totals import Totals
from pipeline_cli.learning.tasks.base import Task
from pipeline_cli.learning.training_data import TrainingData
from pipeline_cli.steps.randomness import salt

# Each style starts with one vote, and these go one by one to whichever helps most. Few, so that none is left out.
_VOTES = 9


class Boosting(Training):
    """In its history, the scores of train are those of the records that the inner folds hold out."""

    model_name = "trees"
    # The leaves, which are known only in the end.
    parameters = 0
    devices = "CPU"

    def __init__(self, document: Document, data: TrainingData) -> None:
        assert document.train is not None and isinstance(document.train.model, Trees)
        self._data, self._seed = data, document.seed
        self._options, self._epochs = document.train.model, document.train.epochs
        self.history = []
        # For each epoch so far, a member for each problem of each target.
        self._members: list[list[Member]] = []
        self._held_out: ScoredBatch | None = None

    def restore(self, checkpoint: Path) -> None:
        try:
            with np.load(checkpoint) as saved:
                self.history, epochs = json.loads(saved["progress"].tobytes())
                self._members = [
                    [
                        Member(boosters, *(saved[f"{part}_{epoch}_{number}"] for part in ("train", "validation")))
                        for number, boosters in enumerate(members)
                    ]
                    for epoch, members in enumerate(epochs)
                ]
        except (OSError, EOFError, ValueError, KeyError, zipfile.BadZipFile) as error:
            hint = "Choose a new --output."
            raise refusal("bad-run", f"this checkpoint cannot be read: {error}", checkpoint, hint=hint) from None

    def _save(self, checkpoint: Path) -> None:
        epochs = [[member.boosters for member in members] for members in self._members]
        arrays: dict[str, Any] = {"progress": np.frombuffer(json.dumps([self.history, epochs]).encode(), np.uint8)}
        for epoch, members in enumerate(self._members):
            for number, member in enumerate(members):
                arrays[f"train_{epoch}_{number}"] = member.train_sums
                arrays[f"validation_{epoch}_{number}"] = member.validation_sums
        with replacing(checkpoint) as temporary, open(temporary, "wb") as file:
            np.savez(file, **arrays)

    def fit(self, checkpoint: Path, watcher: EpochWatcher, saved: Callable[[], None]) -> TrainedModel:
        records, booster = gather(self._data)
        if len(self._members) >= self._epochs:
            self._save(checkpoint)
            saved()
        for epoch in range(len(self._members), self._epochs):
            started = time.perf_counter()
            self._members.append(list(self._boosted(records, booster, epoch, watcher)))
            seconds = {"seconds": time.perf_counter() - started, "input_wait_seconds": 0.0}
            self.history.append({"epoch": epoch + 1, **self._scores(records), **seconds})
            self._save(checkpoint)
            saved()
            watcher.finished_epoch(self.history[-1])
        if records.is_held_out:
            sample = records.train
            self._held_out = ScoredBatch(sample.positions, {}, sample.targets, self._outputs(records)["train"])
        return self._joined(records)

    def out_of_fold(self) -> ScoredBatch | None:
        return self._held_out

    def _boosted(self, records: Records, booster: Booster, epoch: int, watcher: EpochWatcher) -> Iterator[Member]:
        parameters, rounds = member_parameters(self._options, epoch, records.count)
        problems = [problem for objective in records.objectives.values() for problem in objective.problems]

        def stepped(number: int, done: int, loss: float) -> None:
            watcher.stepped(epoch + 1, number * rounds + done, len(problems) * rounds, loss)

        for number, problem in enumerate(problems):
            seed = salt(self._seed, f"trees/{epoch}/{number}") % 2**30
            yield booster.fit(problem, parameters | {"seed": seed}, rounds, functools.partial(stepped, number))

    def _by_task(self, records: Records) -> Iterator[tuple[Task, list[Sequence[Member]]]]:
        """Each task with, for each epoch, the members of its problems."""
        start = 0
        for task in self._data.tasks:
            stop = start + len(records.objectives[task.field].problems)
            yield task, [members[start:stop] for members in self._members]
            start = stop

    def _outputs(self, records: Records) -> dict[str, dict[str, np.ndarray]]:
        """Of the ensemble so far, for the samples of train and of validation, by target."""
        outputs: dict[str, dict[str, np.ndarray]] = {"train": {}, "validation": {}}
        for task, epochs in self._by_task(records):
            weights = _epoch_weights(task, records, epochs)
            for split, sample in (("train", records.train), ("validation", records.validation)):
                outputs[split][task.field] = _linked(task, records, sample, _averaged(_sums(epochs, split), weights))
        return outputs

    def _scores(self, records: Records) -> dict[str, float]:
        outputs, scores = self._outputs(records), dict[str, float]()
        for prefix, split, sample in (("", "train", records.train), ("val_", "validation", records.validation)):
            if len(sample.positions):
                totals = Totals(self._data.tasks)
                totals.add(sample.targets, outputs[split])
                scores |= {prefix + name: value for name, value in totals.results().items()}
        return scores

    def _joined(self, records: Records) -> TreesModel:
        trees, heads = list[list[str]](), {}
        for task, epochs in self._by_task(records):
            objective, weights, start = (
                records.objectives[task.field],
                _epoch_weights(task, records, epochs),
                len(trees),
            )
            for problem, members in zip(objective.problems, zip(*epochs, strict=True), strict=True):
                own = [
                    scaled(tree, weight * share * problem.scale)
                    for member, weight in zip(members, weights.tolist(), strict=True)
                    for share, of_booster in member.boosters
                    for tree in of_booster
                ]
                sums = members[0].train_sums.shape[1]
                trees += [[constant_tree(problem.offset), *own[number::sums]] for number in range(sums)]
            heads[task.field] = Head(objective.link, start, len(trees))
        self.parameters = sum(leaves_in(tree) for of_sum in trees for tree in of_sum)
        return TreesModel.of(trees, records.columns, heads, self._data.tasks)


def _sums(epochs: Sequence[Sequence[Member]], split: str) -> np.ndarray:
    """[epochs, records, sums]"""
    return np.array(
        [np.hstack([it.train_sums if split == "train" else it.validation_sums for it in members]) for members in epochs]
    )


def _averaged(sums: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.asarray((sums * weights[:, None, None]).sum(0) / weights.sum())


def _linked(task: Task, records: Records, sample: Sample, sums: np.ndarray) -> np.ndarray:
    return task.from_units(LINKS[records.objectives[task.field].link](sums), sample.units).astype(np.float32)


def _epoch_weights(task: Task, records: Records, epochs: Sequence[Sequence[Member]]) -> np.ndarray:
    """Each epoch's share in a target's sums. Styles are weighed, and the epochs of one style count alike."""
    sums, styles = _sums(epochs, "train"), np.arange(len(epochs)) % len(STYLES)
    counts = np.bincount(styles)
    by_style = np.array([sums[styles == style].mean(0) for style in range(len(counts))])
    votes = np.ones(len(counts))
    for _ in range(_VOTES if records.is_held_out and len(counts) > 1 else 0):
        outputs = (
            _linked(task, records, records.train, _averaged(by_style, votes + more)) for more in np.eye(len(counts))
        )
        votes[np.argmin([_loss(task, records.train, it) for it in outputs])] += 1
    return np.asarray((votes / votes.sum() / counts)[styles])


def _loss(task: Task, sample: Sample, outputs: np.ndarray) -> float:
    losses = task.losses(task.truth(sample.targets, NUMPY_OPS), outputs, NUMPY_OPS, training=True)
    return float(np.sum(losses * sample.weights))
