"""What a kind of data tells the predictor, so that a run can forecast the steps that follow new data."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.steps.base import Step


@dataclass(frozen=True)
class Future:
    """The steps after each series of some data."""

    # For each series, the position of the record whose outputs forecast them.
    origins: np.ndarray
    # Each step's time, as [series, horizon]. Dates are in seconds.
    times: np.ndarray
    # The columns that name the series and the time, with a cell for each series and each step.
    places: Mapping[str, Sequence[Any]]
    # The time zones of those that are dates, which are written as in ISO 8601.
    zones: Mapping[str, str]


class Forecaster(ABC):
    """Belongs to a run whose model forecasts `horizon` steps from each record."""

    horizon: int
    # In place of the spec's own. They give a record for the end of each series, however short it is.
    transforms: list[Step]
    # For each of a `Future`'s places, a value of its type.
    example: Mapping[str, Any]

    @abstractmethod
    def future(self, plan: Plan) -> Future:
        """For a plan of `transforms`. Raises PipeError if the data lacks what a forecast needs."""
