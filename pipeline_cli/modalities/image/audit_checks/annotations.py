"""Finds the masks and boxes that do not fit their images."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from pipeline_cli.compiler.plan.planner import Planner
from pipeline_cli.core.diagnostics import Diagnostic, shown_path
from pipeline_cli.core.wording import counted
from pipeline_cli.io.tables.table import Table
from pipeline_cli.io.tables.tensors import parse
from pipeline_cli.learning.audits import (
    AuditCheck,
    AuditContext,
    OpenedFile,
    Problem,
)
from pipeline_cli.modalities.image.audit_checks.images import ImageFacts, MaskFacts
from pipeline_cli.modalities.image.kinds import Boxes
from pipeline_cli.modalities.image.sources.base import ORPHAN
from pipeline_cli.modalities.image.sources.fitting import LeftOutBoxes, box_title
from pipeline_cli.modalities.image.sources.frames import SPARE_PIXELS
from pipeline_cli.modalities.image.steps.base import ImageStep
from pipeline_cli.modalities.image.tasks import numbered_classes
from pipeline_cli.steps.computed.map import Map


class Annotations(AuditCheck):
    """Holds each mask's size and values, and each box, to its record's first image."""

    rank = 45

    def problems(self, audit: AuditContext) -> Iterator[Diagnostic]:
        planner, opened = audit.planner, audit.opened[ImageFacts]
        images = {file.position: file.facts.size for file in opened if file.field == opened[0].field}
        for name in dict.fromkeys(file.field for file in audit.opened[MaskFacts]):
            masks = [file for file in audit.opened[MaskFacts] if file.field == name]
            yield from _other_sizes(planner.table, name, {mask.position: mask.facts.size for mask in masks}, images)
            # A step that recodes the mask decides which values are left.
            if not _is_mapped(planner, name):
                yield from _unknown_values(planner, name, masks)
        for name in _box_fields(planner):
            yield from _stray_boxes(planner.table, name, images)

    def restate(self, warning: Diagnostic) -> Iterable[Diagnostic] | None:
        if isinstance(warning, LeftOutBoxes):
            return warning.cases
        return [replace(warning, severity="error")] if warning.code == ORPHAN else None


def _unknown_values(planner: Planner, name: str, masks: list[OpenedFile]) -> Iterator[Diagnostic]:
    table, train = planner.table, planner.spec.document.train
    positions: dict[int, list[int]] = defaultdict(list)
    for mask in masks:
        for value in mask.facts.values:
            positions[value].append(mask.position)
    if not positions:
        return
    options = train.targets.get(name) if train else None
    values = sorted(positions.keys() - {options and options.ignore_class})
    count = len(options.classes) if options and options.classes else numbered_classes(values)
    for value in (value for value in values if not 0 <= value < count):
        where = f"{_mask(table, name, positions[value][0])} has the value {value}"
        others = len(positions[value]) - 1
        more = f", as {counted(others, 'other')} do" if others else ""
        hint = "Name it as `ignore_class` if it marks unlabelled pixels, or renumber it with `values` in `decode`."
        message = f"{where}{more}, but the classes are 0 to {count - 1}"
        found = Problem.of(table.fault(positions[value][0], "unknown-mask-value", message, hint), positions[value][0])
        # With no target, nothing says yet which values are meant.
        yield found if options else replace(found, severity="warning")


def _box_fields(planner: Planner) -> list[str]:
    """The source's fields of boxes, and those that an image step takes for boxes with no `map` to change them."""
    steps = planner.spec.document.transforms
    named = {name for step in steps if isinstance(step, ImageStep) for name in step.boxes}
    unchanged = {name for name in named if not _is_mapped(planner, name)}
    return [
        name
        for name, field in planner.table.fields.items()
        if isinstance(field.kind, Boxes)
        or (name in unchanged and not field.is_text and (field.shape or ())[1:] == (4,))
    ]


def _is_mapped(planner: Planner, name: str) -> bool:
    """Whether a `map` may change the field."""
    return any(isinstance(step, Map) and name in (step.adds() or [name]) for step in planner.spec.document.transforms)


def _mask(table: Table, name: str, position: int) -> str:
    return f"the mask {shown_path(str(table.value(name, position)))}" if name in table.path_fields else f"'{name}'"


def _other_sizes(
    table: Table, name: str, masks: Mapping[int, tuple[int, int]], images: Mapping[int, tuple[int, int]]
) -> Iterator[Diagnostic]:
    for position, size in masks.items():
        if (wanted := images.get(position, size)) != size:
            message = (
                f"{_mask(table, name, position)} is {size[0]} x {size[1]}, but its image is {wanted[0]} x {wanted[1]}"
            )
            yield Problem.of(table.fault(position, "mask-size", message), position)


def _stray_boxes(table: Table, name: str, images: Mapping[int, tuple[int, int]]) -> Iterator[Diagnostic]:
    positions = np.array(list(images), np.int64)
    for position, stored in zip(positions.tolist(), table.columns[name].take(positions), strict=True):
        boxes, (height, width) = stored if table.fields[name].is_static else parse(stored), images[position]
        for number in np.flatnonzero((boxes[:, 2:] == boxes[:, :2]).any(1)).tolist():
            found = table.fault(position, "empty-box", f"{box_title(number, boxes[number])} has no area")
            yield Problem.of(found, position, severity="warning")
        is_inverted = np.asarray((boxes[:, 2:] < boxes[:, :2]).any(1))
        is_outside = ((boxes < -SPARE_PIXELS) | (boxes > np.array([width, height] * 2) + SPARE_PIXELS)).any(1)
        stray = np.flatnonzero(is_inverted | is_outside)
        if len(stray):
            fault = (
                "ends before it starts" if is_inverted[stray[0]] else f"goes outside the image, of {width} x {height}"
            )
            more = f"; {len(stray):,} of its boxes are wrong" if len(stray) > 1 else ""
            found = table.fault(position, "box-outside", f"{box_title(stray[0], boxes[stray[0]])} {fault}{more}")
            yield Problem.of(found, position)
