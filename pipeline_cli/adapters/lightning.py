"""Makes up for two things that Lightning does to a loader without telling it, by looking at where a call comes from.

Where a loader has no length, Lightning reads one batch ahead. It then draws the first batch before it sets the epoch,
and saves a place that is one batch past its training. And if `configure_optimizers` asks for the number of steps, it
starts the loader before it has read the checkpoint, and never hands over the loader's state.
"""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from types import FrameType
from typing import Any


def epoch_read_ahead() -> int | None:
    """Lightning's epoch, if the call comes from its reading ahead, and else None."""
    if not any(frame.f_code.co_name == "__iter__" for frame in _callers_in(".loops.fetchers")):
        return None
    loop = _fit_loop()
    return int(loop.epoch_progress.current.processed) if loop else 0


def hand_over_saved_states() -> None:
    """If Lightning is calling, and has kept back its checkpoint's states, starts its loaders again from them."""
    loop = _fit_loop()
    if getattr(loop, "_combined_loader_states_to_load", None):
        # It loads nothing from a checkpoint of a finished epoch, but a batch that was read ahead must still go.
        loop._load_combined_loader_states()
        loop._combined_loader_states_to_load = []
        iter(loop._data_fetcher)


def _fit_loop() -> Any:
    """Lightning's loop over epochs, if it is among the callers."""
    return next((frame.f_locals.get("self") for frame in _callers_in(".loops.fit_loop")), None)


def _callers_in(module_ending: str) -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame:
        if frame.f_globals.get("__name__", "").endswith(module_ending):
            yield frame
        frame = frame.f_back
