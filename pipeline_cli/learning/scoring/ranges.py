"""Tells what a score is worth, by the baseline's score on the same records and a 95% range.

The range is a bootstrap. Records fall into groups at random, and since totals add up, a resample is a weighted sum.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from pipeline_cli.core.diagnostics import notices
from pipeline_cli.learning.learner import ScoredBatch
from pipeline_cli.learning.scoring.totals import Gathered, GroupTotals, Totals
from pipeline_cli.learning.tasks.base import Task, score_names
from pipeline_cli.learning.tasks.scores import is_lower_better
from pipeline_cli.steps.randomness import hashed

# Enough that the ends of a 95% range each rest on 25 of them.
_RESAMPLES = 1000
# Records fall into this many groups, or into fewer if all groups together would have more than _MOST_TOTALS totals.
_MOST_GROUPS = 256
_MOST_TOTALS = 2**23
# Fewer groups than this would make the range itself too uncertain.
_FEWEST_GROUPS = 32
# Of the source's records, where steps have made several of each. Resampling fewer would claim far too narrow a range.
_FEWEST_PARENTS = 5
# Totals of resamples that are held at once, which is 8 MB.
_TOTALS_AT_ONCE = 2**20
# What the baseline does for a target that has none of its own.
_BLIND = "ignores its input"


@dataclass(frozen=True)
class SplitScores:
    """A model's scores on one split, with the baseline's scores and the 95% ranges, each by the score's name."""

    scores: dict[str, float]
    # Empty for a run whose counts of classes are unknown.
    baseline: dict[str, float]
    interval: dict[str, tuple[float, float]]
    # For targets with baselines of their own, what the best by the headline does, as in "repeats the last value".
    forecasts: Mapping[str, str] = field(default_factory=dict)

    def failures(self, tasks: Sequence[Task]) -> list[str]:
        """A sentence for each target at which the model is no better than the baseline."""
        if not self.baseline:
            return []
        found = []
        for task in tasks:
            names = [name for name, (owner, _) in score_names(tasks).items() if owner is task]
            judged = [name for name in names if name.rpartition("/")[2] in (task.headline, *task.options.metrics)]
            name = judged[0]
            if not max(map(self._gain, judged)) > 1e-6 * abs(self.baseline[name]):
                figures = f"{name} is {self.scores[name]:.4g}, against {self.baseline[name]:.4g}"
                habit = self.forecasts.get(task.field, _BLIND)
                found.append(f"the model does not beat the baseline, which {habit}: {figures}")
        return found

    def _gain(self, name: str) -> float:
        difference = self.scores[name] - self.baseline[name]
        return -difference if is_lower_better(name) else difference

    def warn(self, split: str, tasks: Sequence[Task]) -> None:
        for failure in self.failures(tasks):
            notices.warning("warning: on %s, %s", split, failure)


def _best(results: Mapping[str, Mapping[str, float]], name: str) -> str:
    """The key whose score of that name is the best."""
    return (min if is_lower_better(name) else max)(results, key=lambda key: results[key][name])


class Evaluator:
    """Works out the baseline's scores and the 95% ranges for one split: `add` each scored batch, and then `finish`.

    The baseline ignores its input. A target may have other `baselines`, of which each score takes the best.
    Records that were made of one, as an image's tiles are, are much alike, so they are resampled together: by their
    `source_positions`.
    """

    def __init__(
        self,
        tasks: Sequence[Task],
        baselines: Mapping[str, Mapping[str, np.ndarray]] | None = None,
        source_positions: Callable[[np.ndarray], np.ndarray] = np.asarray,
    ) -> None:
        self._source_positions = source_positions
        # The first few of the source's records that others were made of. Empty if each is scored by itself.
        self._parents = set[int]()
        # It holds one resample's totals at a time.
        self._scratch = Totals(tasks)
        self._groups = min(_MOST_GROUPS, max(_FEWEST_GROUPS, _MOST_TOTALS // len(self._scratch.vector)))
        self._totals, self._records = GroupTotals(tasks), 0
        self._gathered = Gathered(self._count)
        # By what each does: its outputs for each position, by target, and its totals.
        self._baselines: dict[str, tuple[Mapping[str, np.ndarray], Totals]] = {}
        if all(task.target.is_learnt for task in tasks):
            plain = [replace(it, options=it.options.model_copy(update={"threshold": None})) for it in tasks]
            self._baselines = {habit: (it, Totals(plain)) for habit, it in (baselines or {_BLIND: {}}).items()}

    def add(self, batch: ScoredBatch) -> None:
        self._gathered.add(replace(batch, losses={}))

    def _count(self, batch: ScoredBatch) -> None:
        positions, targets, outputs = batch.positions, batch.targets, batch.outputs
        sources = self._source_positions(positions)
        if len(self._parents) < _FEWEST_PARENTS:
            self._parents.update(sources[sources != positions].tolist())
        self._totals.add((hashed(sources, 1) % self._groups).astype(np.int64), batch)
        self._records += len(positions)
        for own, totals in self._baselines.values():
            for task in totals.tasks:
                outputs[task.field][:] = own[task.field][positions] if task.field in own else task.baseline()
            totals.add(targets, outputs)

    def finish(self, scores: Mapping[str, float], *, resamples: bool = True) -> SplitScores:
        """`scores` are the model's, on all the batches."""
        self._gathered.flush()
        has_too_few = 0 < len(self._parents) < _FEWEST_PARENTS
        interval = self._ranges(scores) if resamples and not has_too_few else {}
        results = {habit: totals.results() for habit, (_, totals) in self._baselines.items()}
        best = {name: _best(results, name) for name in next(iter(results.values()), ())}
        forecasts = {
            task.field: best[name]
            for name, (task, _) in score_names(self._scratch.tasks).items()
            if name.rpartition("/")[2] == task.headline and best and task.field in self._baselines[best[name]][0]
        }
        return SplitScores(dict(scores), {name: results[it][name] for name, it in best.items()}, interval, forecasts)

    def _resampled(self) -> Iterator[dict[str, float]]:
        """The scores of each resample, which draws as many groups as there are."""
        columns, totals = self._totals.take()
        draws = hashed(np.arange(_RESAMPLES * len(totals)), 2).reshape(_RESAMPLES, -1) % len(totals)
        weights = np.array([np.bincount(row, minlength=len(totals)) for row in draws.astype(np.int64)], np.float64)
        at_once = max(1, _TOTALS_AT_ONCE // len(columns))
        self._scratch.vector[:] = 0
        for first in range(0, _RESAMPLES, at_once):
            for row in weights[first : first + at_once] @ totals:
                self._scratch.vector[columns] = row
                yield self._scratch.results()

    def _ranges(self, scores: Mapping[str, float]) -> dict[str, tuple[float, float]]:
        named, resampled, interval = score_names(self._scratch.tasks), list(self._resampled()), {}
        for name, value in scores.items():
            exact = None
            # An exact range takes the records to be independent.
            if name in named and not self._parents:
                task, metric = named[name]
                exact = task.exact_range(metric, value, self._records)
            low, high = exact or np.quantile([it[name] for it in resampled], [0.025, 0.975]).tolist()
            interval[name] = min(low, value), max(high, value)
        return interval
