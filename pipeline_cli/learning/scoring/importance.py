"""Permutation importance: how much a model's held-out loss rises when one field is shuffled among the records.

It is measured on `validation`, or else on `test`. For a number with the default loss, it is the share of the variance
that is no longer explained. `pipe run` prints the five most important fields, and `metrics.json` has all under
`importance`. The figures come from a seeded sample, so small ones are noise, and can be negative. Fields that repeat
each other share their importance.

What is made of one field goes by that field's name and moves with it, as a date's parts and a text's tokens do. A
feature that is made of several fields, or by a function, goes by its own name. Models of images, of sounds, of text
alone, or with a pretrained network have no importances. Nor has a forecast's own scaled past, since another window
would bring another series' size with it.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.learning.learner import ScoredBatch, TrainedModel
from pipeline_cli.learning.padding import paddings_to_trim, trimmed
from pipeline_cli.learning.scoring.totals import losses_of
from pipeline_cli.learning.supervision.examples import Examples
from pipeline_cli.learning.supervision.origins import features_by_origin
from pipeline_cli.learning.tasks.base import total_loss
from pipeline_cli.steps.randomness import hashed, salt

# Records times fields times shuffles: as many as train has records, within these limits. So the cost stays a fraction
# of training's, and the result repeats, as it would not under a limit on time.
_FEWEST_PREDICTIONS = 2000
_MOST_PREDICTIONS = 16_000
# However many fields there are, fewer records than this would give mostly noise.
_FEWEST_RECORDS = 100
# A small split is shuffled up to this many times, which steadies the result.
_MOST_SHUFFLES = 5
# Numbers in one call of the model: in all, and in one feature, since a network makes much more of a sequence.
_NUMBERS_AT_ONCE = 2**22
_NUMBERS_OF_ONE_FEATURE = 2**18


def table_fields(examples: Examples, plan: Plan) -> dict[str, list[str]]:
    """By field, the features that are made of it. Empty unless the model is one of tables."""
    train, features = examples.engine.planner.spec.document.train, examples.features
    kinds = [field.apparent_kind for field in features.values()]
    is_table = not any(kind.feature_rank for kind in kinds) and not all(kind.holds_ids for kind in kinds)
    # A pretrained network would take minutes over all the shuffles.
    has_backbone = train and train.model and train.model.backbone
    fields = features_by_origin(plan, features) if is_table and not has_backbone else {}
    units = {name for task in examples.supervision.tasks for name in task.unit_fields}
    return {field: names for field, names in fields.items() if units.isdisjoint(names)}


def records_needed(examples: Examples, fields: int) -> int:
    """The size of the sample that `importances` should be given. It shuffles a smaller one several times."""
    trained_on = len(examples.plan("train").result.fit_rows)
    predictions = min(_MOST_PREDICTIONS, max(_FEWEST_PREDICTIONS, trained_on))
    return max(_FEWEST_RECORDS, predictions // fields)


def importances(
    model: TrainedModel, examples: Examples, sample: ScoredBatch, fields: Mapping[str, Sequence[str]]
) -> dict[str, float]:
    """By field, the mean rise in the loss, with the largest first. The features of a field move together."""
    document, records = examples.engine.planner.spec.document, len(sample.positions)
    paddings = paddings_to_trim(document, examples.features)
    sizes = [max(1, math.prod(values.shape[1:])) for values in sample.features.values()]
    at_once = max(1, min(_NUMBERS_AT_ONCE // sum(sizes), _NUMBERS_OF_ONE_FEATURE // max(sizes)))
    shuffles = min(_MOST_SHUFFLES, max(1, records_needed(examples, len(fields)) // records))
    partners = [_partners(records, salt(document.seed, f"importance/{number}")) for number in range(shuffles)]
    numbers = {name: number for number, names in enumerate(fields.values()) for name in names}

    def losses(rows: np.ndarray, outputs: Mapping[str, np.ndarray]) -> np.ndarray:
        targets = {name: values[rows] for name, values in sample.targets.items()}
        return np.asarray(total_loss(model.tasks, losses_of(model.tasks, targets, outputs)), np.float64)

    before, rises = losses(np.arange(records), sample.outputs), np.zeros(len(fields))
    swaps = np.concatenate(list(_swaps(sample, fields, partners)), axis=1)
    for first in range(0, swaps.shape[1], at_once):
        shuffled, rows, others = swaps[:, first : first + at_once]
        features = {
            name: values[np.where(shuffled == numbers.get(name, -1), others, rows)]
            for name, values in sample.features.items()
        }
        rise = losses(rows, model.predict(trimmed(features, paddings))) - before[rows]
        # A made-up record may lie where the loss is undefined.
        rises += np.bincount(shuffled, np.where(np.isfinite(rise), rise, 0), len(fields))
    means = dict(zip(fields, (rises / (records * shuffles)).tolist(), strict=True))
    return dict(sorted(means.items(), key=lambda pair: -pair[1]))


def _partners(records: int, salted: int) -> np.ndarray:
    """For each record, another whose value it takes. They form one ring, so that none keeps its own."""
    order, partners = np.argsort(hashed(np.arange(records), salted)), np.empty(records, np.int64)
    partners[order] = np.roll(order, 1)
    return partners


def _swaps(
    sample: ScoredBatch, fields: Mapping[str, Sequence[str]], partners: Sequence[np.ndarray]
) -> Iterator[np.ndarray]:
    """Three rows: a field's number, a record, and its partner. A swap that changes no value needs no prediction."""
    for number, names in enumerate(fields.values()):
        columns = [sample.features[name].reshape(len(sample.positions), -1) for name in names]
        for others in partners:
            rows = np.flatnonzero(np.any([_differ(column, column[others]).any(1) for column in columns], 0))
            yield np.stack([np.full(len(rows), number), rows, others[rows]])


def _differ(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Two gaps are the same, though NaN is not equal to itself."""
    return np.asarray((one != other) & ((one == one) | (other == other)))
