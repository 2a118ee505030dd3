"""The extension point through which `pipe init --forecast` gets its spec."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pipeline_cli.core.registry import ExtensionPoint
from pipeline_cli.io.tables.table import Table
from pipeline_cli.learning.drafts.draft import SpecDraft

# Reads a draft's source, and raises PipeError if any record is bad.
ReadSource = Callable[[dict[str, Any]], Table]


@dataclass(frozen=True)
class ForecastRequest:
    """What the user has said of a forecast. Whatever is None is to be found from the data."""

    # In steps.
    horizon: int
    # The columns that make the time, and that name a series. With none, rows are steps, or of one series.
    time: tuple[str, ...] | None = None
    series: tuple[str, ...] | None = None
    time_format: str | None = None


class ForecastDrafter(ABC):
    """Writes the first spec of a forecast. A plugin lists an instance in `DRAFTERS`, and the first is used."""

    @abstractmethod
    def fill(
        self, draft: SpecDraft, table: Table, target: str | None, request: ForecastRequest, read: ReadSource
    ) -> Table:
        """Completes a draft that has a source, and returns the table that its source then gives. Raises PipeError."""


registered_drafters = ExtensionPoint[ForecastDrafter]("drafters")
