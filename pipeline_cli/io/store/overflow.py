"""An entry that turns out to be too large for the store is finished outside it, and so is neither made twice nor held
in memory.
"""

from __future__ import annotations

import contextlib
import tempfile
import weakref
from pathlib import Path
from typing import IO, Any

import numpy as np

from pipeline_cli.io.store.entries import DiskDraft, Entry


class OverflowingDraft(DiskDraft):
    """Past the budget its files lose their names. They then last only as long as its arrays are in use."""

    def __init__(self, target: Path, label: str, budget: int, free_disk: int) -> None:
        """Both limits are in bytes."""
        super().__init__(target, label, free_disk)
        self.has_overflowed, self._budget = False, budget
        self._nameless: dict[str, IO[bytes]] = {}
        self._closing = contextlib.ExitStack()
        weakref.finalize(self, self._closing.close)

    def _write(self, name: str, data: memoryview) -> None:
        if self.size <= self._budget and not self.has_overflowed:
            return super()._write(name, data)
        if not self.has_overflowed:
            for other, number in self._numbers.items():
                self._nameless[other] = self._closing.enter_context((self._folder / f"{number}.bin").open("a+b"))
            self.has_overflowed = True
            self.abandon()
        if name not in self._nameless:
            self._nameless[name] = self._closing.enter_context(tempfile.TemporaryFile(dir=self._target.parent))  # noqa: SIM115
        self._nameless[name].write(data)

    def discard(self) -> None:
        super().discard()
        self._closing.close()
        self._nameless.clear()

    def commit(self, facts: dict[str, Any]) -> Entry:
        if not self.has_overflowed:
            return super().commit(facts)
        arrays = {}
        with self._closing:
            for name, (dtype, shape) in self._layouts.items():
                (file := self._nameless[name]).flush()
                data = np.asarray(np.memmap(file, np.uint8, "r")) if file.tell() else np.zeros(0, np.uint8)
                arrays[name] = data.view(dtype).reshape(shape)
        return Entry(arrays, facts, {})
