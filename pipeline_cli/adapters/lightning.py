"""Notices when Lightning reads a loader one batch ahead, as it does where there is no length.

It then draws the first batch before it sets the epoch, and saves a place that is one batch past its training. It tells
the loader of neither, so its calls are looked at.
"""

from __future__ import annotations

import inspect


def epoch_read_ahead() -> int | None:
    """Lightning's epoch, if the call comes from its reading ahead, and else None."""
    frame, is_ahead = inspect.currentframe(), False
    while frame:
        module = frame.f_globals.get("__name__", "")
        if module.endswith(".loops.fetchers") and frame.f_code.co_name == "__iter__":
            is_ahead = True
        elif is_ahead and module.endswith(".loops.fit_loop"):
            return int(frame.f_locals["self"].epoch_progress.current.processed)
        frame = frame.f_back
    return 0 if is_ahead else None
