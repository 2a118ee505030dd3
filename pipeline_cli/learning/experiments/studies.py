"""Keeps a search's trials in Optuna's journal, which processes can share, and a killed one can take up again."""

from __future__ import annotations

import contextlib
import itertools
import json
import math
import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import optuna
from filelock import FileLock, Timeout
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import FrozenTrial, Trial, TrialState

from pipeline_cli.compiler.spec.tuning import Range, Tune
from pipeline_cli.core.diagnostics import refusal
from pipeline_cli.io.atomic_writes import FOLDER_LOCK, writing

JOURNAL = "study.log"
# How often a process with no trial left looks whether the others have finished theirs.
_POLL_SECONDS = 0.5
# The median of fewer finished trials than this is too uncertain to stop another by.
_FEWEST_TO_PRUNE_BY = 3


class _Journal(JournalFileBackend):
    """Optuna's journal, which a failed write leaves as it was. Half a line would spoil the next one too."""

    def __init__(self, path: Path, lock: FileLock) -> None:
        super().__init__(str(path), lock)  # type: ignore[arg-type]
        self._path, self._writer_lock = path, lock

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        with self._writer_lock, writing(self._path):
            size = self._path.stat().st_size
            try:
                super().append_logs(logs)
            except OSError:
                os.truncate(self._path, size)
                raise


class Study:
    """Hands out the trials of one search, each with the values to try, and records their results."""

    def __init__(self, folder: Path, tune: Tune, *, seed: int, epochs: int, minimizes: bool) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._folder, self._tune, self._seed = folder, tune, seed
        self._space = {key: _distribution(dimension) for key, dimension in tune.space.items()}
        # The system lets go of this lock when a process dies, which is not so with Optuna's own.
        self.lock = FileLock(folder / FOLDER_LOCK)
        pruner = optuna.pruners.MedianPruner(_FEWEST_TO_PRUNE_BY, n_warmup_steps=math.ceil(epochs / 4))
        try:
            with self.lock:
                self._study = optuna.create_study(
                    storage=JournalStorage(_Journal(folder / JOURNAL, self.lock)),
                    pruner=pruner if tune.prune else optuna.pruners.NopPruner(),
                    study_name="pipe",
                    direction="minimize" if minimizes else "maximize",
                    load_if_exists=True,
                )
        except (ValueError, LookupError, TypeError, AssertionError) as error:
            hint = "Delete its damaged lines, or choose a new --output."
            raise refusal("bad-run", f"the search's journal is damaged: {error}", folder / JOURNAL, hint=hint) from None

    @property
    def trials(self) -> list[FrozenTrial]:
        """Without those in the state FAIL, which here means cut off: another trial takes the place of each."""
        return self._study.get_trials(False, [TrialState.RUNNING, TrialState.COMPLETE, TrialState.PRUNED])

    @property
    def best(self) -> FrozenTrial | None:
        """Of equals, the first."""
        return self._study.best_trial if any(trial.state == TrialState.COMPLETE for trial in self.trials) else None

    def values(self, trial: Trial | FrozenTrial) -> dict[str, Any]:
        found = {key: trial.params[key] for key in self._space}
        return {key: json.loads(value) if isinstance(value, str) else value for key, value in found.items()}

    def work_folder(self, trial: Trial | FrozenTrial) -> Path:
        """A trial that takes the place of one that was cut off goes on from its checkpoint."""
        return self._folder / "trials" / str(trial.user_attrs.get("continues", trial.number))

    def each_trial(self) -> Iterator[Trial]:
        """Each must be told its result before the next is asked for. It ends once no process has one left."""
        while True:
            with contextlib.ExitStack() as held:
                with self.lock:
                    self._replace_abandoned()
                    trials = self.trials
                    trial = self._ask(len(trials)) if len(trials) < self._tune.trials else None
                    if trial:
                        held.enter_context(self._lock_of(trial))
                if trial:
                    yield trial
                elif any(other.state == TrialState.RUNNING for other in trials):
                    time.sleep(_POLL_SECONDS)
                else:
                    return

    def tell(self, trial: Trial, state: TrialState, value: float | None = None, **facts: Any) -> None:
        with self.lock:
            for key, fact in facts.items():
                trial.set_user_attr(key, fact)
            self._study.tell(trial, value, state)

    def _lock_of(self, trial: Trial | FrozenTrial) -> FileLock:
        folder = self._folder / "trials"
        folder.mkdir(exist_ok=True)
        return FileLock(folder / f"{FOLDER_LOCK}-{trial.number}", timeout=0)

    def _replace_abandoned(self) -> None:
        for old in self._study.get_trials(deepcopy=False, states=[TrialState.RUNNING]):
            # Its lock is free only if its process has gone.
            with contextlib.suppress(Timeout), self._lock_of(old):
                if old.params.keys() == self._space.keys():
                    facts = {"continues": int(self.work_folder(old).name), "cut_off": times_cut_off(old) + 1}
                    self._study.enqueue_trial(old.params, facts)
                self._study.tell(old.number, state=TrialState.FAIL)

    def _ask(self, done: int) -> Trial:
        if untried := self._untried():
            self._study.enqueue_trial(untried)
        # Seeded anew, so that a resumed search, or a second process, does not draw the first trials again.
        seed = int(np.random.SeedSequence([self._seed, done]).generate_state(1)[0])
        self._study.sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=max(5, len(self._space) + 2))
        return self._study.ask(self._space)

    def _untried(self) -> dict[str, Any] | None:
        """Where the trials are enough to try every mixture of choices, the next of those."""
        choices = list(map(_choices, self._space.values()))
        if not all(choices) or math.prod(map(len, choices)) > self._tune.trials:
            return None
        if self._study.get_trials(deepcopy=False, states=[TrialState.WAITING]):
            return None
        tried = [trial.params for trial in self.trials]
        grid = (dict(zip(self._space, values, strict=True)) for values in itertools.product(*choices))
        return next((params for params in grid if params not in tried), None)


def times_cut_off(trial: Trial | FrozenTrial) -> int:
    return int(trial.user_attrs.get("cut_off", 0))


def _choices(distribution: BaseDistribution) -> Sequence[Any]:
    """Empty for a range of fractions."""
    if isinstance(distribution, IntDistribution):
        return range(distribution.low, distribution.high + 1)
    return distribution.choices if isinstance(distribution, CategoricalDistribution) else ()


def _distribution(dimension: list[Any] | Range) -> BaseDistribution:
    if not isinstance(dimension, Range):
        # A choice may be a list or a mapping, which Optuna cannot hold.
        return CategoricalDistribution(list(dict.fromkeys(map(json.dumps, dimension))))
    if dimension.is_whole:
        return IntDistribution(int(dimension.low), int(dimension.high), log=dimension.log)
    return FloatDistribution(dimension.low, dimension.high, log=dimension.log)
