"""What a loader needs of a framework, so that it need know none."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np


class Adapter(ABC):
    """Makes a framework's arrays of NumPy's, on a device if one is given.

    With a device, `convert` and `send` run on a thread that works ahead, and `receive` on the caller's.
    """

    def __init__(self, device: Any = None) -> None:
        self.device = device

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
