"""Trains a model only for its scores on validation, as a fold or a trial does."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Iterator
from pathlib import Path

from pipeline_cli.core.diagnostics import notices
from pipeline_cli.learning.learner import EpochWatcher, Learner, TrainedModel, registered_learners
from pipeline_cli.learning.runs.run_folder import RunFolder
from pipeline_cli.learning.training.training import choose_thresholds
from pipeline_cli.learning.training_data import TrainingData


def fit(learner: Learner, data: TrainingData, folder: Path, watcher: EpochWatcher) -> TrainedModel:
    """The folder holds its checkpoint, from which it goes on."""
    training, checkpoint = learner.prepare(data), RunFolder(folder).checkpoint
    folder.mkdir(parents=True, exist_ok=True)
    if checkpoint.exists():
        training.restore(checkpoint)
    model = training.fit(checkpoint, watcher, lambda: None)
    choose_thresholds(model, data)
    return model


@contextlib.contextmanager
def quiet_attempt() -> Iterator[None]:
    """Says only what is wrong, and lets go of the model at the end."""
    level = notices.level
    notices.setLevel(level if level == logging.DEBUG else logging.WARNING)
    try:
        yield
    finally:
        notices.setLevel(level)
        for learner in registered_learners:
            learner.free_memory()
