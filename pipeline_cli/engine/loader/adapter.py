"""What a loader needs of a framework and of the job that it runs in, so that it need know neither."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from pipeline_cli.engine.loader.ranks import Rank
from pipeline_cli.steps.flow import Flow


class Job(Protocol):
    """The processes that train together. Its methods are called late, since a loader may be made before they meet."""

    def rank(self) -> Rank:
        """This process's place among those that share the loader's batches."""

    def epoch_read_ahead(self) -> int | None:
        """If the caller is a trainer that stays one batch ahead of the one it trains on, the epoch that it is in."""

    def before_epoch(self) -> None:
        """Is called as a trainer sets the epoch, which is the last moment to give the loader a saved state."""


class Adapter(ABC):
    """Makes a framework's arrays of NumPy's, on a device if one is given.

    With a device, `convert` and `send` run on a thread that works ahead, and `receive` on the caller's.
    """

    def __init__(self, device: Any = None) -> None:
        self.device = device

    def required_rank(self) -> Rank | None:
        """The part of each batch that this process must give, if the device spans several processes."""
        return None

    def check(self, flow: Flow, *, pad: bool) -> None:  # noqa: B027
        """Raises PipeError if some of these batches would not fit the device."""

    def begin(self, rank: Rank) -> None:  # noqa: B027
        """Is called on the caller's thread as an iteration starts."""

    @abstractmethod
    def convert(self, array: np.ndarray, name: str) -> Any:
        """One array of numbers. The name is for messages."""

    def send(self, batch: Any) -> Any:
        """Starts to copy converted arrays, in tuples and dicts, to the device. The result goes to `receive`."""
        return batch

    def receive(self, sent: Any) -> Any:
        """The batch, once the caller may use it."""
        return sent


def map_arrays(function: Callable[[Any, str], Any], value: Any, name: str = "the target") -> Any:
    """Applies the function to each array in tuples and dicts. It is also given the array's name, for its messages."""
    if isinstance(value, tuple):
        return tuple(map_arrays(function, item) for item in value)
    if isinstance(value, dict):
        return {name: map_arrays(function, item, f"'{name}'") for name, item in value.items()}
    return function(value, name)
