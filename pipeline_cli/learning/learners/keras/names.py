"""The names that the installed Keras exports, read from its files, since importing it takes seconds."""

from __future__ import annotations

import functools
import importlib.util
import re
from pathlib import Path

from pydantic import AfterValidator

from pipeline_cli.core.options import invalid
from pipeline_cli.core.wording import alternatives

_ALIASES = {
    "losses": {"mse": "MeanSquaredError", "mae": "MeanAbsoluteError", "mape": "MeanAbsolutePercentageError",
               "msle": "MeanSquaredLogarithmicError", "kld": "KLDivergence"},
    "metrics": {"mse": "MeanSquaredError", "mae": "MeanAbsoluteError", "mape": "MeanAbsolutePercentageError",
                "rmse": "RootMeanSquaredError", "msle": "MeanSquaredLogarithmicError", "f1": "F1Score",
                "fbeta": "FBetaScore", "r2": "R2Score", "accuracy": "SparseCategoricalAccuracy",
                "prauc": "PrAUC", "dice": "Dice"},
}  # fmt: skip
_ABSTRACT = {"Loss", "Metric", "Optimizer", "LossScaleOptimizer", "Layer", "MeanMetricWrapper", "Reduction"}


def _folded(name: str) -> str:
    return name.replace("_", "").lower()


@functools.cache
def _classes(module: str) -> dict[str, str]:
    keras = importlib.util.find_spec("keras")
    assert keras is not None and keras.origin is not None
    text = (Path(keras.origin).parent / module / "__init__.py").read_text(encoding="utf-8")
    names = [name for name in re.findall(r" as ([A-Z]\w*)", text) if name not in _ABSTRACT]
    return {_folded(name): name for name in names} | _ALIASES.get(module, {})


def class_name(module: str, name: str) -> str:
    """The class in `keras.<module>` that a name means, in any case. Raises a validation error if there is none."""
    classes = _classes(module)
    if _folded(name) not in classes:
        hint = alternatives(name, [*_ALIASES.get(module, ()), *dict.fromkeys(classes.values())], module)
        raise invalid(f"'{name}' is not in keras.{module}", hint)
    return classes[_folded(name)]


def is_for_classes(loss_or_metric: str) -> bool | None:
    """True if it scores classes, False if it scores amounts, and None if its name does not tell."""
    if re.search("Error|Huber|LogCosh|R2|Correlation|Poisson", loss_or_metric):
        return False
    names = "entropy|Hinge|Accuracy|AUC|Precision|Recall|Positives|Negatives|Score|Specificity|KL|IoU|Dice|Tversky"
    return True if re.search(names, loss_or_metric) else None


def is_lower_better(score: str) -> bool:
    """The name may start with a target's, as in mass/mae."""
    name = score.rpartition("/")[2]
    return name == "loss" or bool(re.search("Error|entropy|Hinge|False|Poisson|KL", class_name("metrics", name)))


def in_keras(module: str) -> AfterValidator:
    """A validator that checks a name, and keeps it as it was written."""

    def checked(name: str) -> str:
        class_name(module, name)
        return name

    return AfterValidator(checked)
