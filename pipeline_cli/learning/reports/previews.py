"""Previews: how `pipe view`, `pipe inspect` and report.html show a kind of data, without knowing any."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from pipeline_cli.core.fields import Field, label_text, shape_text
from pipeline_cli.core.kinds import BYTES, PATH
from pipeline_cli.core.registry import ExtensionPoint
from pipeline_cli.io.tables.dates.zones import date_text
from pipeline_cli.learning.reports.looks import Look
from pipeline_cli.steps.base import Scope
from pipeline_cli.steps.blocks import Record
from pipeline_cli.steps.flow import Flow
from pipeline_cli.steps.formats.base import FileFormat

if TYPE_CHECKING:
    from pipeline_cli.compiler.plan.plan import Plan
    from pipeline_cli.compiler.spec.targets import TargetOptions
    from pipeline_cli.engine.engine import Engine
    from pipeline_cli.learning.reports.charts import Chart
    from pipeline_cli.learning.reports.outlook import Outlook
    from pipeline_cli.learning.tasks.base import Task
    from pipeline_cli.learning.tasks.sections import Listing

_LONGEST_TEXT = 10_000  # bytes; more are a file's content, which nobody reads in a table
_ITEMS_SHOWN = 8  # of an array, in a caption; about one line of a card
_LEAST_SHARE = 0.005  # of a mixed label; less would be written as 0%


@dataclass(frozen=True)
class Sample:
    """The records that are being shown, with what is known of their fields and of `train`'s targets."""

    records: Sequence[Record]
    flow: Flow
    targets: Mapping[str, TargetOptions] = dataclasses.field(default_factory=dict)
    # The split's whole plan, of which `flow` is one point. It has the tokenizers, and says how files are decoded.
    plan: Plan | None = None
    # Whether the reader can find records by an expression, and so needs literal captions.
    is_searchable: bool = False

    @property
    def fields(self) -> Mapping[str, Field]:
        return self.flow.schema.fields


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
    """One way to show a kind of data. Write `shows` and `looks`, and list an instance in `PREVIEWS`."""

    # What it draws, for messages, as in "there is no image to draw".
    noun = ""
    # Whether its looks can stand for the record in a plot, and among the report's mistakes. Else those are a table.
    has_pictures = True
    # For the report, where this kind of data gives the scores a baseline of its own: a sentence on what that does.
    baseline = ""

    def shows(self, name: str, field: Field) -> bool:
        """Whether it is the preview of this field. Where several are, an installed plugin's comes first."""
        return False

    def looks(self, name: str, record: Record, sample: Sample) -> Iterable[Look]:
        """What to show for one record's field. It may use the record's other fields."""
        raise NotImplementedError

    def covers(self, name: str, flow: Flow) -> Iterable[str]:
        """The other fields that are part of this field's looks, and so are not shown again."""
        return ()

    def decoded(self, source: str | bytes, record: Record, format: FileFormat, scope: Scope) -> np.ndarray:
        """The value of a file that no step has decoded yet, or enough of it to show."""
        drawn = [[0.5] * count] if (count := format.draws(scope)) else []
        return np.asarray(format.reader(scope, drawn=drawn)(source, record, 0, None))

    def tables(self, sample: Sample, engine: Engine, split: str) -> Iterator[Listing]:
        """What `pipe inspect` prints after the elements."""
        return iter(())

    def chart_maker(self, plan: Plan, task: Task) -> ChartMaker | None:
        """What adds charts to the report for this target, if any suit it."""
        return None


registered_previews = ExtensionPoint[Preview]("previews")


def preview_of(name: str, field: Field) -> Preview | None:
    # Installed plugins are registered last.
    return next((it for it in reversed(list(registered_previews)) if it.shows(name, field)), None)


def previews_in(flow: Flow) -> dict[str, Preview]:
    """The fields that have a look of their own, each with its preview. A field comes before those that follow it."""
    fields = sorted(flow.schema.fields.items(), key=lambda item: bool(item[1].kind.follows))
    found = {name: preview for name, field in fields if (preview := preview_of(name, field))}
    covered = {other for name, preview in found.items() for other in preview.covers(name, flow)}
    return {name: preview for name, preview in found.items() if name not in covered}


def plain_value(value: Any) -> Any:
    """A single value of a record, as Python's own number or text."""
    if isinstance(value, bytes):
        text = value.decode(errors="replace")
        return f"<{len(value):,} bytes>" if len(value) > _LONGEST_TEXT or "\0" in text else text
    # The shortest text for a float32 reads as the number in the file.
    return float(str(value)) if isinstance(value, np.floating) else value.item()


def shortened(text: str, longest: int) -> str:
    return text if len(text) <= longest else text[: longest - 3] + "..."


def caption(value: Any, field: Field, *, literal: bool = False) -> str:
    """Any value in a few words: a class or a mixture by name, a date as text, a file by its name, an array's start.

    A `literal` one cannot be taken for another value: a class has its number, and a path shows that it is cut.
    """
    if np.ndim(value) > int(field.one_hot or field.multi_hot):
        if not value.size or value.ndim > 2:
            return f"{value.dtype}{shape_text(value.shape)}"
        items = [caption(item, field, literal=literal) for item in value[:_ITEMS_SHOWN]]
        more = [f"... {len(value):,} in all"] if len(value) > _ITEMS_SHOWN else []
        return f"[{', '.join([*items, *more])}]"
    value = value[()] if isinstance(value, np.ndarray) else value
    if isinstance(value, bytes):
        text = str(plain_value(value if field.kind == BYTES else value[:_LONGEST_TEXT]))
        short = os.path.basename(text) if field.kind == PATH else text
        return f"\N{HORIZONTAL ELLIPSIS}/{short}" if literal and short != text else short
    if field.zone and np.isfinite(value):
        return date_text(value, field.zone)
    if field.classes is None:
        if field.class_names and field.is_integer and 0 <= value < len(field.class_names):
            return f"{value} ({field.class_names[value]})" if literal else field.class_names[value]
        return str(plain_value(value))

    def name(index: int) -> str:
        classes = field.classes or ()
        return label_text(classes[index], field) if 0 <= index < len(classes) else "(unseen)"

    if not (field.one_hot or field.multi_hot):
        return f"{int(value)} ({name(int(value))})" if literal else name(int(value))
    present = np.argsort(-value, kind="stable")[: np.count_nonzero(value >= _LEAST_SHARE)]
    return ", ".join(name(it) + (f" {value[it]:.0%}" if value[it] < 1 - _LEAST_SHARE else "") for it in present)


def records_in(elements: Sequence[Record], depth: int) -> Iterator[Record]:
    """The records of some elements, each of which has `depth` dimensions of batches."""
    for element in elements:
        if not depth:
            yield element
            continue
        rows = range(len(next(iter(element.values()))))
        yield from records_in([{name: values[row] for name, values in element.items()} for row in rows], depth - 1)
