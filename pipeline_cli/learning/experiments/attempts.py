"""A model that is trained only for its scores on validation, as a fold's or a trial's is."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Iterator
from pathlib import Path

import keras

from pipeline_cli.core.diagnostics import notices
from pipeline_cli.learning.learners.keras.fitting.epochs import EpochWatcher, Fitting
from pipeline_cli.learning.learners.keras.fitting.trainer import Trainer
from pipeline_cli.learning.runs.run_folder import RunFolder
from pipeline_cli.learning.runs.training import choose_thresholds


def fit(trainer: Trainer, folder: Path, watcher: EpochWatcher) -> None:
    """The folder holds its checkpoint, from which it goes on."""
    folder.mkdir(parents=True, exist_ok=True)
    with trainer.placement.scope():
        Fitting(trainer, RunFolder(folder), watcher).run()
        choose_thresholds(trainer)


@contextlib.contextmanager
def quiet_attempt() -> Iterator[None]:
    """Says only what is wrong, and lets go of the model at the end."""
    level = notices.level
    notices.setLevel(level if level == logging.DEBUG else logging.WARNING)
    try:
        yield
    finally:
        notices.setLevel(level)
        keras.backend.clear_session()
