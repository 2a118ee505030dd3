"""The functions that losses and scores are written in, for NumPy arrays."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import SimpleNamespace

import numpy as np

from pipeline_cli.learning.learner import Loss, registered_learners
from pipeline_cli.learning.scoring.formulas import LOSSES, binary_crossentropy
from pipeline_cli.learning.tasks.scores import ratio


@functools.cache
def _loss(name: str) -> Loss:
    if name in LOSSES:
        return LOSSES[name]
    return next(filter(None, (learner.loss(name) for learner in registered_learners)))


def _in_parts(function: Callable[[slice], None], rows: int, at_once: int) -> None:
    for start in range(0, rows, at_once):
        function(slice(start, start + at_once))


# These are NumPy's own. A learner that keeps scores while it trains has the like of all, for its tensors.
_SAME = "all arange argmax asarray broadcast_to clip isnan log log1p mean ones_like reshape round shape size"
NUMPY_OPS = SimpleNamespace(
    **{name: getattr(np, name) for name in (*_SAME.split(), "concatenate", "stack", "sum", "where")},
    ratio=ratio,
    one_hot=lambda indices, classes: (indices[..., None] == np.arange(classes)).astype(np.float32),
    sum_by_index=lambda amounts, indices, count: np.bincount(indices.ravel(), amounts.ravel(), count),
    # These two change a total in place.
    add_to=lambda total, amounts: np.add(total, amounts, out=total),
    count_at=lambda total, indices: np.add.at(total, indices.ravel(), 1),
    in_parts=_in_parts,
    # By a loss's name, the function that gives it for each record.
    loss=_loss,
    # For each probability.
    binary_crossentropy=binary_crossentropy,
)
