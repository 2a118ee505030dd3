"""Masks and boxes that do not fit their images."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from pipeline_cli.audit.decoding import FileFindings
from pipeline_cli.diagnostics import Diagnostic, shown_path
from pipeline_cli.plan.planner import Planner
from pipeline_cli.tables.table import Table
from pipeline_cli.tables.tensors import parse
from pipeline_cli.tasks.segmentation import numbered_classes
from pipeline_cli.transforms.computed.map import Map
from pipeline_cli.wording import counted

# Tools count from 0 or from 1, and round.
_SPARE_PIXELS = 1.5


def unfit_annotations(planner: Planner, files: FileFindings) -> Iterator[Diagnostic]:
    table, train = planner.table, planner.spec.document.train
    images = next((shapes for name, shapes in files.shapes.items() if name not in files.mask_values), {})
    for name, positions in files.mask_values.items():
        yield from _other_sizes(table, name, files.shapes[name], images)
        # A step that recodes the mask decides which values are left.
        if any(isinstance(step, Map) and name in (step.adds() or [name]) for step in planner.spec.document.transforms):
            continue
        options = train.targets.get(name) if train else None
        values = sorted(positions.keys() - {options and options.ignore_class})
        count = len(options.classes) if options and options.classes else numbered_classes(values)
        for value in (value for value in values if not 0 <= value < count):
            where = f"{_mask(table, name, positions[value][0])} has the value {value}"
            others = len(positions[value]) - 1
            more = f", as {counted(others, 'other')} do" if others else ""
            hint = "Name it as `ignore_class` if it marks unlabelled pixels, or renumber it with `values` in `decode`."
            message = f"{where}{more}, but the classes are 0 to {count - 1}"
            found = table.fault(positions[value][0], "unknown-mask-value", message, hint)
            # With no target, nothing says yet which values are meant.
            yield found if options else replace(found, severity="warning")
    for name in (name for name, field in table.fields.items() if field.kind == "boxes"):
        yield from _stray_boxes(table, name, images)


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
            yield table.fault(position, "mask-size", message)


def _stray_boxes(table: Table, name: str, images: Mapping[int, tuple[int, int]]) -> Iterator[Diagnostic]:
    positions = np.array(list(images), np.int64)
    for position, boxes in zip(positions.tolist(), map(parse, table.columns[name].take(positions)), strict=True):
        height, width = images[position]
        is_inverted = np.asarray((boxes[:, 2:] < boxes[:, :2]).any(1))
        is_outside = ((boxes < -_SPARE_PIXELS) | (boxes > np.array([width, height] * 2) + _SPARE_PIXELS)).any(1)
        stray = np.flatnonzero(is_inverted | is_outside)
        if len(stray):
            fault = (
                "ends before it starts" if is_inverted[stray[0]] else f"goes outside the image, of {width} x {height}"
            )
            more = f"; {len(stray):,} of its boxes are wrong" if len(stray) > 1 else ""
            sides = ", ".join(f"{side:g}" for side in boxes[stray[0]])
            yield table.fault(position, "box-outside", f"box {stray[0] + 1}, [{sides}], {fault}{more}")
