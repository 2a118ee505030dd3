"""Searches a spec's `tune` space: runs trials in this process, and then trains the best as an ordinary run."""

from __future__ import annotations

import math
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import optuna
from optuna.trial import FrozenTrial, Trial, TrialState

from pipeline_cli.compiler.plan.planner import Planner
from pipeline_cli.compiler.spec.loading import load_spec
from pipeline_cli.core.diagnostics import PipeError, notices, raise_errors, refusal
from pipeline_cli.core.wording import listing
from pipeline_cli.engine.engine import Engine
from pipeline_cli.engine.file_hashes import FileHashes
from pipeline_cli.io.store.fingerprints import digest, digest_array
from pipeline_cli.learning.checking import validate
from pipeline_cli.learning.experiments.attempts import fit, quiet_attempt
from pipeline_cli.learning.experiments.search_folder import as_searched
from pipeline_cli.learning.experiments.studies import Study, times_cut_off
from pipeline_cli.learning.learner import EpochWatcher, learner_for
from pipeline_cli.learning.rules.search import as_overrides
from pipeline_cli.learning.runs.provenance import fingerprint_data
from pipeline_cli.learning.runs.run_folder import RunFolder
from pipeline_cli.learning.scoring.scorer import score_split
from pipeline_cli.learning.snapshots.settings import settings
from pipeline_cli.learning.tasks.scores import is_lower_better
from pipeline_cli.learning.training.training import train
from pipeline_cli.learning.training_data import TrainingData
from pipeline_cli.steps.computed.user_code import describe_failure

_STATES = {TrialState.COMPLETE: "complete", TrialState.PRUNED: "pruned"}
# A trial may itself be what ends the process, as by taking all memory.
_MOST_CUT_OFF = 3


class SearchWatcher(Protocol):
    """Is told how a search goes, for example to show it."""

    def of_trial(self, number: int, epochs: int) -> EpochWatcher: ...

    def finished_trial(self, trial: dict[str, Any]) -> None: ...


class Search:
    """One process's part in a search. Its study, which says what to try next, may be shared with other processes."""

    def __init__(
        self, planner: Planner, overrides: Sequence[str], folder: Path, metric: str, watcher: SearchWatcher
    ) -> None:
        document = planner.spec.document
        assert document.tune is not None and document.train is not None
        self._spec, self._overrides, self._folder = planner.spec.path, overrides, folder
        self._metric, self._watcher = metric, watcher
        self._files = FileHashes(planner.store)
        fingerprint_data(planner, self._files)
        self._study = Study(
            folder, document.tune, seed=document.seed, epochs=document.train.epochs, minimizes=is_lower_better(metric)
        )

    def run(self) -> dict[str, Any]:
        for trial in self._study.each_trial():
            were_alike = self._scoring_warning() is None
            with quiet_attempt():
                self._run_trial(trial)
            if were_alike and (warning := self._scoring_warning()):
                notices.warning("warning: %s", warning)
            self._drop_checkpoints()
            self._watcher.finished_trial(next(result for result in self._results() if result["id"] == trial.number))
        with self._study.lock:
            return self._finish()

    def _planner(self, trial: Trial | FrozenTrial) -> Planner:
        overrides = [*self._overrides, "tune=null", *as_overrides(self._study.values(trial))]
        checked = validate(as_searched(load_spec(self._spec, overrides), self._folder), overrides, with_data=True)
        raise_errors(checked.diagnostics)
        assert checked.planner is not None
        return checked.planner

    def _run_trial(self, trial: Trial) -> None:
        study = self._study
        # Training is repeatable, so the same values would give the same result.
        twins = (other for other in study.trials if other.params == trial.params and other.state in _STATES)
        if twin := next(twins, None):
            facts = {key: fact for key, fact in twin.user_attrs.items() if key in ("validation", "error")}
            value = twin.value if twin.state == TrialState.COMPLETE else None
            study.tell(trial, twin.state, value, **facts | {"repeats": twin.number})
            return
        try:
            if times_cut_off(trial) >= _MOST_CUT_OFF:
                raise refusal("runtime-error", f"its process ended {_MOST_CUT_OFF} times in the middle of it")
            planner = self._planner(trial)
            document = planner.spec.document
            assert document.train is not None
            learner, data = learner_for(document)(document), TrainingData.of(Engine(planner))
            watcher = self._watcher.of_trial(self._numbers()[trial.number], document.train.epochs)
            model = fit(learner, data, study.work_folder(trial), _Pruning(trial, self._metric, watcher))
            scores = score_split(model, data.examples, data.plans["validation"])
            self._files.check_unchanged()
            score = _score(scores, self._metric)
            study.tell(trial, TrialState.COMPLETE, score, validation=scores, scored=_validation_digest(data))
        except optuna.TrialPruned:
            study.tell(trial, TrialState.PRUNED)
        except OSError:
            raise
        except Exception as error:
            # Other data ends the search, and is no failure of this trial's values.
            self._files.check_unchanged()
            if isinstance(error, PipeError):
                cause = "; ".join(diagnostic.message for diagnostic in error.diagnostics)
            else:
                cause = describe_failure(error)
            # Optuna steers clear of trials that were pruned, but learns nothing from those that failed.
            study.tell(trial, TrialState.PRUNED, error=cause)

    def _scoring_warning(self) -> str | None:
        numbers, groups = self._numbers(), dict[str, list[str]]()
        for trial in self._study.trials:
            if "scored" in trial.user_attrs:
                groups.setdefault(trial.user_attrs["scored"], []).append(str(numbers[trial.number]))
        sides = " | ".join(listing(group, 4) for group in groups.values())
        message = f"these trials were scored on different records or targets, so their scores do not compare: {sides}"
        return message if len(groups) > 1 else None

    def _drop_checkpoints(self) -> None:
        with self._study.lock:
            best = self._study.best
            for trial in self._study.trials:
                is_best = best is not None and trial.number == best.number
                if trial.state in _STATES and not is_best:
                    shutil.rmtree(self._study.work_folder(trial), ignore_errors=True)

    def _numbers(self) -> dict[int, int]:
        """From 1, with no gaps for those that were cut off."""
        return {trial.number: number for number, trial in enumerate(self._study.trials, 1)}

    def _results(self) -> list[dict[str, Any]]:
        numbers = self._numbers()
        return [
            {
                "trial": numbers[trial.number],
                "id": trial.number,
                "state": "failed" if "error" in trial.user_attrs else _STATES.get(trial.state, "running"),
                "values": self._study.values(trial),
                "validation": trial.user_attrs.get("validation"),
                "error": trial.user_attrs.get("error"),
                "repeats": numbers.get(trial.user_attrs.get("repeats", -1)),
            }
            for trial in self._study.trials
        ]

    def _finish(self) -> dict[str, Any]:
        """Only here is test scored. A second process finds the run finished."""
        results, best, folder = self._results(), self._study.best, RunFolder(self._folder / "best")
        if best is None:
            raise refusal("no-trial", f"no trial came to its end. In the first, {results[0]['error']}", self._spec)
        planner, start = self._planner(best), RunFolder(self._study.work_folder(best)).checkpoint
        document = planner.spec.document
        if (folder.path / "spec.yaml").exists() and settings(folder.spec().document) != settings(document):
            shutil.rmtree(folder.path)
        assert document.train is not None
        number = self._numbers()[best.number]
        with quiet_attempt():
            watcher = self._watcher.of_trial(number, document.train.epochs)
            learner = learner_for(document)(document)
            metrics = train(planner, folder, learner, watcher, resume=True, start=start if start.exists() else None)
        shutil.rmtree(self._study.work_folder(best), ignore_errors=True)
        scores: dict[str, Any] = {
            key: metrics[key] for key in ("validation", "test", "baseline", "interval") if key in metrics
        }
        winner = {"trial": number, "run": str(folder.path), "values": self._study.values(best), **scores}
        warning = self._scoring_warning()
        warnings = [warning] if warning else []
        result = {"metric": self._metric, "trials": results, "best": winner, "warnings": warnings}
        RunFolder(self._folder).write("search.json", result)
        return result


def _validation_digest(data: TrainingData) -> str:
    """A step that is searched, such as a `filter`, can change what validation asks."""
    targets = {name: field.shape for name, field in data.examples.targets.items()}
    return digest(digest_array(data.plans["validation"].result.fit_rows), targets)


def _score(scores: dict[str, Any], name: str) -> float:
    score = scores.get(name, math.nan)
    if not math.isfinite(score):
        raise refusal("invalid-value", f"it gives no {name.removeprefix('val_')} on validation")
    return float(score)


@dataclass(frozen=True)
class _Pruning:
    """Passes progress on to a watcher, and stops a trial that falls behind the others."""

    trial: Trial
    metric: str
    watcher: EpochWatcher

    def stepped(self, epoch: int, steps: int, total: int | None, loss: float) -> None:
        self.watcher.stepped(epoch, steps, total, loss)

    def finished_epoch(self, entry: dict[str, Any]) -> None:
        self.watcher.finished_epoch(entry)
        self.trial.report(entry.get(f"val_{self.metric}", math.nan), entry["epoch"])
        if self.trial.should_prune():
            raise optuna.TrialPruned
