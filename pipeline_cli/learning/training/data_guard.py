"""Stops a run whose files are overwritten while it trains, since its lock and its scores would be of other data."""

from __future__ import annotations

import time
from typing import Any

from pipeline_cli.engine.file_hashes import FileHashes
from pipeline_cli.learning.learner import EpochWatcher

# Looking at every file takes at most this share of the run's time.
_SHARE_OF_TIME = 0.01


class DataGuard:
    """Passes progress on to a watcher, and now and then checks that the hashed files are as they were."""

    def __init__(self, files: FileHashes, watcher: EpochWatcher) -> None:
        self._files, self._watcher, self._next_check = files, watcher, 0.0

    def stepped(self, epoch: int, steps: int, total: int | None, loss: float) -> None:
        self._watcher.stepped(epoch, steps, total, loss)
        if (start := time.monotonic()) >= self._next_check:
            self._files.check_unchanged()
            self._next_check = start + (time.monotonic() - start) / _SHARE_OF_TIME

    def finished_epoch(self, entry: dict[str, Any]) -> None:
        self._watcher.finished_epoch(entry)
