"""Previews: how `pipe inspect` and report.html show a kind of data, without knowing any."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from pipeline_cli.core.fields import Field, label_text
from pipeline_cli.core.kinds import PATH
from pipeline_cli.core.registry import ExtensionPoint
from pipeline_cli.steps.blocks import Record
from pipeline_cli.steps.flow import Flow

if TYPE_CHECKING:
    from PIL.Image import Image

    from pipeline_cli.compiler.plan.plan import Plan
    from pipeline_cli.compiler.spec.targets import TargetOptions
    from pipeline_cli.engine.engine import Engine
    from pipeline_cli.learning.reports.charts import Chart
    from pipeline_cli.learning.reports.outlook import Outlook
    from pipeline_cli.learning.tasks.base import Task
    from pipeline_cli.learning.tasks.sections import Listing

_LONGEST_TEXT = 10_000  # bytes; more are a file's content, which nobody reads in a table
_LEAST_SHARE = 0.005  # of a mixed label; less would be written as 0%


@dataclass(frozen=True)
class Sample:
    """The records that are being shown, with what is known of their fields and of `train`'s targets."""

    records: Sequence[Record]
    flow: Flow
    targets: Mapping[str, TargetOptions]


class ChartMaker(Protocol):
    """Watches a target's predictions go by, and then gives charts of them for the report."""

    # The charts' heading, with places for {of} which target, and for the {split}.
    heading: str
    # A sentence to stand below them, with a place for the {split}.
    note: str

    def add(self, positions: np.ndarray, targets: np.ndarray, outputs: np.ndarray) -> None: ...

    def charts(self, look_ahead: Callable[[], Outlook | None]) -> list[Chart]:
        """`look_ahead` forecasts the steps after the run's data, if it can."""


class Preview:
    """One way to show a kind of data. Override what applies, and list an instance in `PREVIEWS`."""

    # What it draws, for messages, as in "there is no image to draw".
    noun = ""
    # Of the fields that can be drawn, a plot has those of the lowest rank.
    rank = 0
    # Whether a picture of such a feature stands for its record among the report's worst mistakes.
    is_thumbnail = False
    # For the report, where this kind of data gives the scores a baseline of its own: a sentence on what that does.
    baseline = ""

    def draws(self, field: Field) -> bool:
        """Whether `picture` can draw this field."""
        return False

    def picture(self, value: np.ndarray, field: Field) -> Image:
        """One value, by itself."""
        raise NotImplementedError

    def tile(self, name: str, record: Record, sample: Sample) -> Image:
        """A field in a plot, where its picture may use the record's other fields."""
        return self.picture(record[name], sample.flow.schema.fields[name])

    def overlays(self, name: str, flow: Flow) -> bool:
        """Whether the records have something for `overlaid` to draw on this field's tile, which is then larger."""
        return False

    def overlaid(self, tile: Image, name: str, record: Record, sample: Sample) -> Image:
        raise NotImplementedError

    def tables(self, sample: Sample, engine: Engine, split: str) -> Iterator[Listing]:
        """What `pipe inspect` prints after the elements."""
        return iter(())

    def chart_maker(self, plan: Plan, task: Task) -> ChartMaker | None:
        """What adds charts to the report for this target, if any suit it."""
        return None


registered_previews = ExtensionPoint[Preview]("previews")


def plain_value(value: Any) -> Any:
    """A single value of a record, as Python's own number or text."""
    if isinstance(value, bytes):
        text = value.decode(errors="replace")
        return f"<{len(value):,} bytes>" if len(value) > _LONGEST_TEXT or "\0" in text else text
    # The shortest text for a float32 reads as the number in the file.
    return float(str(value)) if isinstance(value, np.floating) else value.item()


def shortened(text: str, longest: int) -> str:
    return text if len(text) <= longest else text[: longest - 3] + "..."


def caption(value: Any, field: Field) -> str:
    """A single value, a class or a mixture of classes, in a few words."""
    if field.classes is None:
        text = str(plain_value(value))
        return os.path.basename(text) if field.kind == PATH else text
    names = [*(label_text(label, field) for label in field.classes), "(unseen)"]
    if not (field.one_hot or field.multi_hot):
        return names[value]
    present = np.argsort(-value, kind="stable")[: np.count_nonzero(value >= _LEAST_SHARE)]
    return ", ".join(names[it] + (f" {value[it]:.0%}" if value[it] < 1 - _LEAST_SHARE else "") for it in present)


def records_in(elements: Sequence[Record], depth: int) -> Iterator[Record]:
    """The records of some elements, each of which has `depth` dimensions of batches."""
    for element in elements:
        if not depth:
            yield element
            continue
        rows = range(len(next(iter(element.values()))))
        yield from records_in([{name: values[row] for name, values in element.items()} for row in rows], depth - 1)
