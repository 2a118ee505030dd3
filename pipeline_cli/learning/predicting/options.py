"""What a caller may ask of a prediction, besides the prediction itself."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class PredictOptions:
    """The columns to add. `pipe predict`, `pipe serve` and Python all pass one of these to the predictor."""

    # A column `p_CLASS` for each class.
    probabilities: bool = False
    # Fields of the input, to put beside each prediction.
    keep: tuple[str, ...] = ()


PLAIN = PredictOptions()
