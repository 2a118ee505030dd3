"""Runs the epochs of a Keras model: their steps, validation, early stopping and checkpoints."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from pipeline_cli.core.diagnostics import PipeError, notices, refusal
from pipeline_cli.core.wording import counted
from pipeline_cli.engine.order import Place
from pipeline_cli.io.atomic_writes import writing
from pipeline_cli.learning.learner import EpochWatcher, ModelSpeed, TrainedModel, Training
from pipeline_cli.learning.learners.keras.fitting.checkpoints import RunState, load_checkpoint, save_checkpoint
from pipeline_cli.learning.learners.keras.fitting.input_wait import input_delays
from pipeline_cli.learning.learners.keras.fitting.model_speed import time_model
from pipeline_cli.learning.learners.keras.fitting.stepper import Stepper
from pipeline_cli.learning.learners.keras.fitting.trainer import Phase, Trainer
from pipeline_cli.learning.learners.keras.models.scaling_layers import adapt_normalizations, refresh_normalizations
from pipeline_cli.learning.tasks.base import score_names
from pipeline_cli.learning.tasks.scores import COUNTED, CURVES, is_lower_better

# Steps run in groups that take about this long, between which progress is shown and Ctrl-C is heard.
_GROUP_SECONDS = 0.25


class Fitting(Training):
    """Trains a trainer's model, epoch by epoch.

    An epoch is groups of steps, and then a pass over validation, a look at early stopping, and a checkpoint. All that
    tells how far it has come is in `progress`, so a run goes on from any checkpoint as if it had never stopped.
    """

    def __init__(self, trainer: Trainer) -> None:
        self.progress = RunState()
        self._trainer, self._train, backbone = trainer, trainer.train, trainer.network.backbone
        self.model_name = " ".join(filter(None, [trainer.options.type, trainer.options.backbone]))
        self.parameters, self.devices = trainer.model.count_params(), str(trainer.placement)
        self.history, self.backbone_digest = self.progress.history, backbone.digest if backbone else None
        optimizers = [variable for phase in trainer.phases for variable in phase.stepper.optimizer.variables]
        # A model's variables include the state of its dropout, which its weights do not.
        self._variables = [*trainer.unfrozen(trainer.model.variables), *optimizers, trainer.objective.totals]
        self._weights = trainer.unfrozen(trainer.model.weights)
        self._best: list[np.ndarray] = []
        self._batches: Iterator[Any] | None = None
        self._group_size = 1

    def restore(self, checkpoint: Path) -> None:
        metric_variables = self._trainer.objective.metric_variables
        self.progress, self._best = load_checkpoint(checkpoint, self._variables, metric_variables)
        self.history = self.progress.history
        done = counted(len(self.history), "epoch")
        notices.info("Resuming after step %s, with %s done.", f"{self.progress.steps:,}", done)

    def fit(self, checkpoint: Path, watcher: EpochWatcher, saved: Callable[[], None]) -> TrainedModel:
        trainer, self._checkpoint, self._watcher, self._saved = self._trainer, checkpoint, watcher, saved
        with trainer.placement.scope():
            if trainer.options.is_custom and not self.progress.steps:
                adapt_normalizations(trainer.model, trainer.feeds["train"])
            self._follow_chief()
            refresh_normalizations(trainer.model)
            self._score_best_again()
            self.run()
        self.best_epoch = self.progress.best_epoch
        return trainer.trained_model()

    def input_delays(self) -> tuple[float, str | None]:
        return input_delays(self._trainer, self.history)

    def speed(self) -> ModelSpeed:
        return time_model(self._trainer)

    @property
    def _phase(self) -> Phase:
        """Of the epoch under way, or of the last one."""
        epoch = min(len(self.progress.history), self._train.epochs - 1)
        return [phase for phase in self._trainer.phases if phase.start <= epoch][-1]

    @property
    def _stepper(self) -> Stepper:
        return self._phase.stepper

    def _follow_chief(self) -> None:
        """Each machine keeps batch statistics of its own, and processors of two kinds may round differently."""
        if machines := self._trainer.placement.machines:
            machines.copy_from_chief(self._float_weights)

    @property
    def _float_weights(self) -> list[Any]:
        return [weights for weights in self._weights if "float" in weights.dtype]

    def _copied_weights(self) -> list[np.ndarray]:
        return [weights.numpy() for weights in self._weights]

    def _set_weights(self, values: list[np.ndarray]) -> None:
        for weights, value in zip(self._weights, values, strict=True):
            weights.assign(value)

    def _score_best_again(self) -> None:
        """A checkpoint's best score may have been counted in another way than the next will be."""
        stopping, validation = self._train.early_stopping, self._phase.validation
        if not (self._best and stopping and validation) or stopping.metric == "loss":
            return
        if score_names(self._trainer.tasks)[stopping.metric][1] in (*COUNTED, *CURVES):
            latest = self._copied_weights()
            self._set_weights(self._best)
            self.progress.best_value = -validation.scores()[stopping.metric]
            self._set_weights(latest)

    def run(self) -> None:
        """Leaves the model with its best weights, if early stopping watched them, and averaged under `use_ema`."""
        progress = self.progress
        while len(progress.history) < self._train.epochs and not progress.stopped:
            if progress.history and self._phase.start == len(progress.history):
                notices.info("From here on, the pretrained network trains too.")
                self._batches, self._group_size = None, 1
            self._train_epoch()
            self._end_epoch()
        self._batches = None
        if not self._checkpoint.exists():
            self._save()
        self._stepper.take_averages()
        if self._best:
            self._set_weights(self._best)
            stop = "Stopped early. " if progress.stopped else ""
            notices.info("%sKeeping the weights of epoch %d.", stop, progress.best_epoch)

    def _train_epoch(self) -> None:
        progress, count, every = self.progress, self._trainer.steps_per_epoch, self._train.checkpoint_every
        # Where only running can tell the count, an epoch lasts until its pass ends.
        total = count.size if count.exact else None
        while total is None or progress.epoch_steps < total:
            most = self._group_size
            if total:
                most = min(most, total - progress.epoch_steps)
            if every:
                most = min(most, every - progress.steps % every)
            taken = self._step(most)
            loss = self._stepper.objective.loss()
            if not math.isfinite(loss):
                raise self._diverged(f"the loss became {loss}")
            self._watcher.stepped(len(progress.history) + 1, progress.epoch_steps, count.size, loss)
            if total is None and self._batches is None:
                break
            if every and taken and not progress.steps % every:
                self._check_weights()
                self._save()

    def _diverged(self, what: str) -> PipeError:
        progress, spec = self.progress, self._trainer.engine.planner.spec
        message = f"{what} by step {progress.epoch_steps:,} of epoch {len(progress.history) + 1}"
        hint = "Lower the learning rate, set `clipnorm`, or look for NaN or infinity in the features."
        if spec.document.runtime.precision == "mixed_float16":
            hint += " Under `mixed_float16`, a value above 65,504 is infinite."
        advice = next(filter(None, (task.loss_advice for task in self._trainer.tasks)), None)
        return refusal("nan-loss", message, spec.path, hint=advice or hint)

    def _check_weights(self) -> None:
        """A step's loss is taken before its update, so it says nothing of the last one."""
        if not all(np.isfinite(weights.numpy()).all() for weights in self._float_weights):
            raise self._diverged("the weights stopped being finite")

    def _step(self, most: int) -> int:
        progress, feed = self.progress, self._stepper.feed
        count = feed.plan.result.count
        per_pass = count.size if count.exact else None
        if self._batches is None:
            place = Place(progress.data_pass, progress.data_offset, progress.data_key)
            self._batches = feed.passes_from(place) if per_pass else feed.one_pass(place)
        taken, seconds, waited = self._stepper.run(self._batches, most)
        self._group_size = max(1, min(self._group_size * 8, int(_GROUP_SECONDS * max(taken, 1) / seconds)))
        progress.steps += taken
        progress.epoch_steps += taken
        progress.seconds += seconds
        progress.waited += waited
        progress.data_offset += taken
        if taken:
            progress.data_key = self._stepper.last_key
        if per_pass:
            passes, progress.data_offset = divmod(progress.data_offset, per_pass)
            progress.data_pass += passes
        elif taken < most:
            if not progress.data_offset:
                raise refusal(
                    "empty-dataset", "train gave no batch in a whole pass", self._trainer.engine.planner.spec.path
                )
            self._batches, progress.data_pass, progress.data_offset = None, progress.data_pass + 1, 0
        return taken

    def _end_epoch(self) -> None:
        progress, objective, validation = self.progress, self._trainer.objective, self._phase.validation
        trained = objective.results()
        self._check_weights()
        self._follow_chief()
        with self._stepper.averaged():
            validated = validation.scores() if validation else {}
            self._watch_for_best(validated or trained)
        entry: dict[str, Any] = {"epoch": len(progress.history) + 1, "steps": progress.epoch_steps, **trained}
        entry |= {f"val_{name}": value for name, value in validated.items()}
        entry |= {"seconds": round(progress.seconds, 3), "input_wait_seconds": round(progress.waited, 3)}
        progress.history.append(entry)
        progress.epoch_steps, progress.seconds, progress.waited = 0, 0.0, 0.0
        objective.reset()
        if self._train.tensorboard and self._trainer.placement.is_chief:
            self._log_for_tensorboard({"train": trained, "validation": validated})
        self._save()
        self._watcher.finished_epoch(entry)

    def _watch_for_best(self, scores: dict[str, float]) -> None:
        progress, stopping = self.progress, self._train.early_stopping
        if stopping is None:
            return
        epoch = len(progress.history) + 1
        value = scores[stopping.metric] * (1 if is_lower_better(stopping.metric) else -1)
        last_start = self._trainer.phases[-1].start
        if progress.best_value is None or value < progress.best_value - stopping.min_delta:
            progress.best_epoch, progress.best_value, self._best = epoch, value, self._copied_weights()
        elif epoch > last_start:
            # Fine-tuning gets its turn, and all of the patience.
            progress.stopped = epoch - max(progress.best_epoch or 0, last_start) >= stopping.patience

    def _save(self) -> None:
        variables = [*self._variables, *self._stepper.objective.metric_variables]
        if self._trainer.placement.is_chief:
            save_checkpoint(self._checkpoint, self.progress, variables, self._best)
            self._saved()

    def _log_for_tensorboard(self, scores: dict[str, dict[str, float]]) -> None:
        for split, values in scores.items():
            folder = self._checkpoint.parent / "tensorboard" / split
            with writing(folder):
                writer = tf.summary.create_file_writer(str(folder))
                with writer.as_default(len(self.progress.history)):
                    for name, value in values.items():
                        tf.summary.scalar(name, value)
                writer.close()
