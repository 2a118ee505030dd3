"""What a caller may ask of a prediction, besides the prediction itself."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field


@dataclass(frozen=True)
class PredictOptions:
    """The columns to add. `pipe predict`, `pipe serve` and Python all pass one of these to the predictor."""

    probabilities: Annotated[bool, Field(description="Add a column p_CLASS for each class.")] = False
    # Fields of the input, to put beside each prediction.
    keep: tuple[str, ...] = ()
    interval: Annotated[
        float | None, Field(gt=0, lt=1, description="Add lower and upper, which hold this share of the true values.")
    ] = None
    explain: Annotated[bool, Field(description="Add base, and why_FIELD for each field of a `trees` model.")] = False
    future: Annotated[bool, Field(description="Give a row for each series and each step after its data.")] = False


PLAIN = PredictOptions()
