"""What a learner tells the report about its model and its training, as plain data."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class InputWait:
    """The seconds that a run's training steps took, and how many of those went to waiting for input."""

    seconds: float
    waited: float
    # The part of `waited` that fell in epochs which filled the store or a cache.
    waited_while_filling: float
    # What the other epochs had to wait for, if that was notable: "input", or "network" for a frozen one.
    bottleneck: str | None


@dataclass(frozen=True)
class TrainingSummary:
    """Which model was trained, on what devices, and how long that took."""

    model: str
    parameters: int
    devices: str
    time: InputWait
    # Whether the history's scores of train are from parts of the model that never saw those records.
    is_out_of_fold: bool
