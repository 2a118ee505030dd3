"""Works out how many cores or workers an input needs to keep up with a model."""

from __future__ import annotations

import math
from dataclasses import dataclass

# A shorter wait is the cost of handing a batch over.
_LEAST_WAIT = 0.05
# Of a worker's cores, the share that is left for records once they are sent and received. See docs/scaling.md.
_WORKER_YIELD = 0.5


@dataclass(frozen=True)
class InputNeeds:
    """The cores that the input has, and what it would need."""

    cores: int
    cores_needed: int
    cores_needed_first_pass: int
    # Each with this machine's cores. None where sending a record would cost more than making it.
    workers_needed: int | None


def needs(speed: float, wait: float, cores: int, *, first: float, later: float, can_serve: bool) -> InputNeeds:
    """`speed` is the model's records a second. `first` and `later` are the CPU's seconds per record in those passes."""
    workers: int | None = None
    if wait < _LEAST_WAIT:
        workers = 0
    elif can_serve:
        workers = math.ceil(speed * later / (cores * _WORKER_YIELD))
    return InputNeeds(cores, math.ceil(speed * later), math.ceil(speed * max(first, later)), workers)
