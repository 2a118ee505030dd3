"""The options of `model: trees`. `validate` loads this, so it imports no LightGBM."""

from __future__ import annotations

from typing import Literal

from pipeline_cli.compiler.spec.models import Model
from pipeline_cli.core.options import Positive, Weight, option


class Trees(Model):
    """Gradient-boosted trees on LightGBM, for tables. They take gaps, categories and any scale as they are.

    Each of `train.epochs` adds a member: deep trees, randomised ones and shallow ones, in turn. Each stops by itself,
    on folds of train. An option holds for all members. Without it, each has its own, which follows the table's size.

    `pipe predict --explain` gives each field's contribution as `why_FIELD`, by TreeSHAP, which takes some milliseconds
    for each record. The fields are those of the importances. With `base`, they add up to:

    - For a number, the prediction in the target's units. A vector gets `why_FIELD_0` and so on.
    - For one of two classes, the log-odds of the predicted class, so a positive contribution speaks for that class.
    - For one of more classes, the logarithm of the predicted class's probability, less the mean of the others'
      logarithms.
    - For tags, each tag's log-odds, in `base_TAG` and `why_FIELD_TAG`.
    """

    learner = "trees"
    default_epochs = 3
    needs_scaling = False

    type: Literal["trees"]
    depth: int | None = option("The most splits from a tree's root to a leaf.", None, ge=1, le=12)
    learning_rate: float | None = option(
        "The share of each tree's correction that is made. It rises by a half every 100 rounds, up to 0.35.",
        None,
        gt=0,
        le=1,
    )
    rounds: Positive | None = option(
        "The most rounds of boosting. By default 500, or down to 150 for a large table.", None, le=10**5
    )
    leaf_records: Positive | None = option("The fewest records in a leaf.", None, le=10**9)
    feature_share: float | None = option("The share of the columns that each tree may split on.", None, gt=0, le=1)
    l2: Weight | None = option("A penalty on the squared values of the leaves.", None)


MODELS = [Trees]
