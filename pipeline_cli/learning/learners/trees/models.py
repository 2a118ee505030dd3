"""The options of `model: trees`. `validate` loads this, so it imports no LightGBM."""

from __future__ import annotations

from typing import Literal

from pipeline_cli.compiler.spec.models import Model
from pipeline_cli.core.options import Positive, Weight, option


class Trees(Model):
    """Gradient-boosted trees on LightGBM, for tables. They take gaps, categories and any scale as they are.

    Each of `train.epochs` adds a member: deep trees, randomised ones and shallow ones, in turn. Each stops by itself,
    on folds of train. An option holds for all members. Without it, each has its own, which follows the table's size.

    A member is boosted on up to five folds of train, which tell it when to stop and how much it counts, and on all of
    train. The folds keep the split's groups together, and hold out the latest records if it has `order_by`. So
    `validation` guides nothing, and the scores shown for `train` are those of held-out folds. One seed gives the same
    `model.txt`, in LightGBM's text format, on any number of threads.

    - A number comes with its gaps. In a field that had no gap in train, one counts as the median.
    - A category is split by sets of its values. One with many rare values is given as each value's effect on the
      target. An unseen value is no error.
    - A `mix` or a `balance` draws nothing: each record comes once, and weighs as much as it would be drawn. With a
      `take`, `skip` or `shard`, the trees learn from the first epoch's draw.
    - A text is the summed effects of its words, and its length. A vector or a window is a column for each number.
    - A positive target with a long tail, such as a price, is learnt as a product of effects, unless `loss` is named:
      mse, mae, huber, poisson, msle or mape. No tree predicts beyond the targets that it has seen.
    - `validate` refuses what only suits a network, such as `optimizer`, `early_stopping`, images and sounds.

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
