"""Compares the latest records that a predictor has answered with its run's data, for a server to report."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from pipeline_cli.core.fields import Field
from pipeline_cli.io.tables.columns import Column, Dense, Text, to_label
from pipeline_cli.io.tables.table import Table
from pipeline_cli.learning.runs.training_profile import TrainingProfile
from pipeline_cli.learning.snapshots.profiles import category_hash

# Records. Enough to tell a change of a few per cent, and few enough to show one soon.
_WINDOW = 1000
# Stand for any category that the run's data lacks, and for any text that is no category, so that none is held.
_UNSEEN = b"\0unseen"
_SOME_TEXT = b"\0text"


@dataclass(frozen=True)
class FieldDrift:
    """How one field's latest values compare with those of the run's data."""

    records: int
    # Shares of those records: with no value, and with a new category or a number outside the run's range.
    missing: float
    unfamiliar: float
    # Whether `pipe predict` would warn of these records.
    drifted: bool


class DriftMonitor:
    """Holds each field's latest values. Any thread may use it."""

    def __init__(self, profile: TrainingProfile) -> None:
        self._profile, self._lock = profile, threading.Lock()
        self._categories = {name: {*it.categories} for name, it in profile.fields.items() if it.categories is not None}
        self._latest = {name: deque[Any](maxlen=_WINDOW) for name in profile.fields}

    def add(self, table: Table, names: Collection[str]) -> None:
        rows = np.arange(max(table.length - _WINDOW, 0), table.length)
        for name, latest in self._latest.items():
            if name in names and table.fields[name].shape == ():
                column = table.columns[name]
                values = column.take(rows).tolist()
                if isinstance(column, Text):
                    held = {word: self._held(name, word) for word in set(values)}
                    values = list(map(held.get, values))
                with self._lock:
                    latest.extend(values)

    def _held(self, name: str, word: bytes) -> bytes:
        if word and name not in self._categories:
            return _SOME_TEXT
        return word if not word or category_hash(to_label(word)) in self._categories[name] else _UNSEEN

    def report(self) -> dict[str, FieldDrift]:
        """For each field that has had a value."""
        with self._lock:
            latest = {name: list(values) for name, values in self._latest.items() if values}
        return {name: self._drift_of(name, values) for name, values in latest.items()}

    def _drift_of(self, name: str, values: list[Any]) -> FieldDrift:
        present = [value for value in values if value == value and value != b""]
        bounds, unfamiliar = self._profile.fields[name].bounds, 0
        if name in self._categories:
            unfamiliar = sum(category_hash(to_label(value)) not in self._categories[name] for value in present)
        elif bounds and not isinstance(values[0], bytes):
            unfamiliar = sum(not bounds[0] <= value <= bounds[-1] for value in present)
        column: Column = Text.of(values) if isinstance(values[0], bytes) else Dense(np.array(values))
        claims = self._profile.drift(Table({name: Field()}, {name: column}, len(values), ""), [name])
        return FieldDrift(len(values), 1 - len(present) / len(values), unfamiliar / len(values), any(claims))
