"""Boosts one member of the ensemble: trees of one style, on each inner fold and on all of train."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import lightgbm
import numpy as np

from pipeline_cli.core.threads import thread_count
from pipeline_cli.learning.learners.trees.inner_folds import InnerFolds
from pipeline_cli.learning.learners.trees.model_text import trees_of
from pipeline_cli.learning.learners.trees.models import Trees
from pipeline_cli.learning.learners.trees.objectives import Problem

# With these, the same seed gives the same trees on any number of threads.
_ALWAYS = {"verbose": -1, "deterministic": True, "force_col_wise": True}
# Every value of a small table may be a threshold, and each member decides for itself which columns are of no use.
_BINNING = {"min_data_in_bin": 1, "feature_pre_filter": False}
_RARE_CATEGORIES = {"cat_smooth": 1, "cat_l2": 1, "min_data_per_group": 1}
# LightGBM's parameters for a small table. The styles err in different ways, so their average beats each of them.
STYLES: tuple[dict[str, Any], ...] = (
    # Deep trees, on samples of the records and the columns.
    {"max_depth": 6, "num_leaves": 20, "min_data_in_leaf": 5, "learning_rate": 0.08, "lambda_l2": 2}
    | {"feature_fraction": 0.7, "bagging_fraction": 0.6, "bagging_freq": 1}
    | _RARE_CATEGORIES,
    # Trees with random thresholds, which give smooth curves.
    {"max_depth": 5, "num_leaves": 16, "min_data_in_leaf": 2, "learning_rate": 0.12, "lambda_l2": 1}
    | {"extra_trees": True, "max_cat_to_onehot": 1}
    | _RARE_CATEGORIES,
    # Shallow trees, for effects that merely add up.
    {"max_depth": 3, "num_leaves": 6, "min_data_in_leaf": 5, "learning_rate": 0.12, "lambda_l2": 0.1}
    | {"feature_fraction_bynode": 0.5, "bagging_fraction": 0.8, "bagging_freq": 1}
    | {"cat_smooth": 10, "cat_l2": 5, "min_data_per_group": 5},
)
# LightGBM's names for the model's options.
_OPTIONS = {
    "depth": "max_depth",
    "learning_rate": "learning_rate",
    "leaf_records": "min_data_in_leaf",
    "feature_share": "feature_fraction",
    "l2": "lambda_l2",
}
_SMALL_TABLE = 3000  # records; past this, the trees grow with the table
_TINY_TABLE = 50  # records; a sample of fewer may be empty
_LARGE_TABLE = 100_000  # records; past this, a sample of them costs more than it gives, and steps may be larger
# The most rounds are those that visit so many records in all, within these bounds.
_RECORDS_VISITED = 120_000_000
_ROUNDS = 150, 500
# The rate rises by a half after every so many rounds, up to a limit. Noisy data has stopped before that, and clean
# data, which would need thousands of trees, bears larger steps.
_ROUNDS_PER_RISE = 100
_RISE = 1.5
_HIGHEST_RATE = 0.35
_ROUNDS_UNWATCHED = 100  # where no record can be held out
_ROUNDS_PER_CHECK = 10
_SHARE_OF_WHOLE = 0.5  # in a member, for the booster that has seen every record
# Boosting stops once the held-out loss has not fallen by this share for so many rounds, or for a fifth of the best.
_LEAST_GAIN = 1e-3
_PATIENCE = 30


@dataclass(frozen=True)
class Member:
    """One member's trees for one problem. The sums are averaged over its boosters."""

    # For each of its boosters, its share in that average, and its trees round after round.
    boosters: list[tuple[float, list[str]]]
    # For the records that the folds hold out, the sums by the fold that did not see them. With no fold, for all.
    train_sums: np.ndarray
    validation_sums: np.ndarray


def member_parameters(options: Trees, number: int, records: int) -> tuple[dict[str, Any], int]:
    """LightGBM's parameters for the member of an epoch from 0, and its most rounds."""
    chosen, growth = dict(STYLES[number % len(STYLES)]), max(1, records / _SMALL_TABLE) ** (1 / 3)
    rounds = options.rounds or int(np.clip(_RECORDS_VISITED // records, *_ROUNDS))
    chosen["num_leaves"] = round(chosen["num_leaves"] * growth)
    chosen["max_depth"] += round(2 * math.log2(growth))
    chosen["min_data_in_leaf"] = min(round(chosen["min_data_in_leaf"] * growth**1.5), records // 10 + 1)
    if records > _LARGE_TABLE:
        chosen["learning_rate"] *= 2
    if not _TINY_TABLE <= records <= _LARGE_TABLE:
        chosen["bagging_freq"] = 0
    chosen |= {name: value for key, name in _OPTIONS.items() if (value := getattr(options, key)) is not None}
    if options.depth:
        chosen["num_leaves"] = 2**options.depth
    if options.feature_share:
        chosen["feature_fraction_bynode"] = 1
    return _ALWAYS | _BINNING | chosen, rounds


class Booster:
    """Fits members on one matrix, which LightGBM sorts into bins only once."""

    def __init__(
        self,
        matrix: np.ndarray,
        weights: np.ndarray | None,
        categorical: list[int],
        folds: InnerFolds,
        validation: np.ndarray,
    ) -> None:
        self._weights, self._folds, self._validation, self._records = weights, folds, validation, len(matrix)
        self._scored = [matrix[held] for held in folds.held_out] or [matrix]
        # The one fold of a large table has nearly all the records already.
        self._fits_whole = len(matrix) <= _LARGE_TABLE or folds.is_forward or not folds.held_out
        # Boosters side by side use cores better than OpenMP does.
        self._threads: dict[str, Any] = {"num_threads": 1 if self._fits_whole else thread_count()}
        labels, parameters = np.zeros(len(matrix), np.float32), _ALWAYS | _BINNING | self._threads
        self._binned = lightgbm.Dataset(matrix, labels, categorical_feature=categorical, params=parameters).construct()

    def fit(
        self, problem: Problem, parameters: dict[str, Any], most_rounds: int, stepped: Callable[[int, float], None]
    ) -> Member:
        """`stepped` is told the rounds so far, and the held-out loss."""
        parameters, weights = parameters | problem.parameters | self._threads, _combined(self._weights, problem.weights)
        everything = np.arange(self._records)
        rows = [np.delete(everything, held) for held in self._folds.held_out] + [everything] * self._fits_whole
        models = [
            lightgbm.Booster(parameters | {"seed": parameters["seed"] + number}, self._subset(own, problem, weights))
            for number, own in enumerate(rows)
        ]
        sizes = []
        for model, held in zip(models, self._folds.held_out, strict=False):
            model.add_valid(self._subset(held, problem, weights), "held out")
            sizes.append(len(held) if weights is None else weights[held].sum())
        kept = [(share, model) for share, model in zip(self._shares(), models, strict=True) if share]

        def sums(model: lightgbm.Booster, matrix: np.ndarray) -> np.ndarray:
            found = model.predict(matrix, 0, rounds, raw_score=True, **self._threads) if len(matrix) else ()
            return np.reshape(found, (len(matrix), model.num_model_per_iteration())) * problem.scale + problem.offset

        with ThreadPoolExecutor(thread_count(), initializer=self._silence_thread) as pool:
            if sizes:
                rounds = _boost_while_it_helps(pool, models, np.array(sizes), most_rounds, stepped)
            else:
                rounds = min(most_rounds, _ROUNDS_UNWATCHED)
                _boost(models[0], range(rounds))
            of_train = np.concatenate(list(pool.map(sums, models, self._scored)))
            of_validation = np.sum(list(pool.map(lambda it: it[0] * sums(it[1], self._validation), kept)), 0)
        boosters = [(share, trees_of(model.model_to_string(rounds))) for share, model in kept]
        return Member(boosters, of_train, of_validation)

    def _shares(self) -> list[float]:
        """Of each fold's booster, then of any that has all records. A fold in time lacks the latest, so has none."""
        folds = len(self._folds.held_out)
        if not self._fits_whole:
            return [1 / folds] * folds
        if self._folds.is_forward or not folds:
            return [*[0.0] * folds, 1.0]
        return [*[(1 - _SHARE_OF_WHOLE) / folds] * folds, _SHARE_OF_WHOLE]

    def _silence_thread(self) -> None:
        """LightGBM has a level of logging for each thread, which only a call that takes parameters sets."""
        lightgbm.Dataset(np.zeros((1, 1)), params=_ALWAYS | self._threads).construct()

    def _subset(self, rows: np.ndarray, problem: Problem, weights: np.ndarray | None) -> lightgbm.Dataset:
        subset = self._binned.subset(rows.tolist()).construct().set_label(problem.labels[rows])
        if weights is not None:
            # LightGBM divides by the sum of the weights.
            subset.set_weight(weights[rows] if weights[rows].any() else np.full(len(rows), 1e-9))
        return subset


def _combined(*all_weights: np.ndarray | None) -> np.ndarray | None:
    """Their product, with a mean of 1, so that penalties mean the same at any scale."""
    given = [weights for weights in all_weights if weights is not None]
    if not given:
        return None
    product = np.prod(given, 0, dtype=np.float64)
    return product / (product.mean() or 1)


def _boost(model: lightgbm.Booster, rounds: range) -> None:
    for number in rounds:
        if number and not number % _ROUNDS_PER_RISE and (rate := model.params["learning_rate"]) < _HIGHEST_RATE:
            model.reset_parameter({"learning_rate": min(rate * _RISE, _HIGHEST_RATE)})
        model.update()


def _boost_while_it_helps(
    pool: ThreadPoolExecutor,
    models: Sequence[lightgbm.Booster],
    sizes: np.ndarray,
    most_rounds: int,
    stepped: Callable[[int, float], None],
) -> int:
    """Returns the best number of rounds. All folds share it, since one fold's own best is mostly chance."""

    def losses_after(model: lightgbm.Booster) -> list[float]:
        """Empty for the booster that holds nothing out."""
        _boost(model, range(rounds, rounds + more))
        return [result[2] for result in model.eval_valid()]

    best, best_rounds, rounds = math.inf, 0, 0
    while rounds < most_rounds and rounds - best_rounds < max(_PATIENCE, best_rounds // 5):
        more = min(_ROUNDS_PER_CHECK, most_rounds - rounds)
        loss = float((sizes * np.concatenate(list(pool.map(losses_after, models)))).sum() / (sizes.sum() or 1))
        rounds += more
        if not best_rounds or loss < best - abs(best) * _LEAST_GAIN:
            best, best_rounds = loss, rounds
        stepped(rounds, loss)
    return best_rounds
