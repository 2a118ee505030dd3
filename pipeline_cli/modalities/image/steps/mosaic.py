"""The step that makes one image of four records, with all their masks and boxes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from pipeline_cli.core import buffers
from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.fields import Field
from pipeline_cli.core.options import Finite, option
from pipeline_cli.modalities.image.kinds import Mask, is_single_box
from pipeline_cli.modalities.image.pixels.boxes import moved, onto
from pipeline_cli.modalities.image.steps.base import Change, ImageStep, Size, check_fill, is_clip
from pipeline_cli.modalities.image.steps.crops import Box
from pipeline_cli.steps.base import Node, Scope, Traits, refuse_after_batch
from pipeline_cli.steps.blocks import POSITION_MASK, Record
from pipeline_cli.steps.flow import Flow
from pipeline_cli.steps.kernels import LeftOut, RecordError, RecordFunction, RecordKernel
from pipeline_cli.steps.randomness import drawing_arrays

_PARTS = 4
_MOST_TRIES = 256  # for a record's partners; that finds three even where a filter leaves out 95% of the records


class Mosaic(ImageStep):
    """Sets each image and three others of its split around a random centre, as YOLO does.

    Each is scaled to fit a quarter of the result, and the centre lies in its middle half. Masks, boxes and their
    classes come from all four. Other fields, such as `path`, stay the record's own, and the count does not change.

    - Partners are records of the same split, as the steps before `mosaic` give them, and never one that a `filter`
      leaves out. They follow from the seed, the epoch and the record, so threads, ranks and a resume change nothing.
      After a mix, they are drawn in the shares of its weights.
    - Each image is read four times in an epoch, from the store if it is there. For large photos, put a `resize` first.
    - A partner that cannot be read stops the run under its own name. With `on_error: skip`, another is drawn. Bad files
      that `pipe audit` has found are no longer drawn, so other partners then come.
    - It goes before `batch`, and does not run on the data service. Put `categorize` before it too, so that the classes
      are fitted on all boxes.
    - `--set transforms.mosaic.chance=0` turns it off, as for YOLO's last epochs. That changes the steps, so a saved
      loader state is refused: go on with a new loader and `set_epoch`.
    """

    name = "mosaic"
    main = "size"
    train_only = True
    draws = 2

    size: Size | None = option("The result's [height, width], or one number. By default, the image's own.", None)
    fill: Finite = option("The value where there is no image.", 0.0)

    @property
    def moves_points(self) -> bool:
        return True

    def may_fail(self, flow: Flow) -> bool:
        return not all(flow.schema.need(name).is_static for name in self.fields + self.masks + self.per_box)

    def narrow(self, wanted: frozenset[str], flow: Flow) -> Self:
        # The image's size places the four, and any of the fields may make a partner unfit.
        return self

    def infer(self, flow: Flow, scope: Scope) -> Flow:
        refuse_after_batch(self, flow)
        after = super().infer(flow, scope)
        if single := [name for name in self.boxes if is_single_box(flow.schema.need(name))]:
            message = f"'{single[0]}' is one box, and cannot hold those of four records"
            raise SpecError("shape-mismatch", message, "Put `mosaic` before the step that takes the boxes apart.")
        for number, name in enumerate(self.fields):
            if is_clip(flow, name):
                raise SpecError("shape-mismatch", f"'{name}' is a clip, and not one image", at=("fields", number))
        check_fill(flow, self.fields, self.fill)
        return after

    def traits(self, flow: Flow, scope: Scope) -> Traits:
        return replace(super().traits(flow, scope), reads_others=True)

    def change(self, field: Field) -> Change:
        """Brings one of the four to a height and a width."""
        from pipeline_cli.modalities.image.pixels.resampling import resized

        method = "nearest" if isinstance(field.kind, Mask) else "bilinear"

        def run(image: np.ndarray, size: tuple[int, int], _: np.ndarray | None) -> np.ndarray:
            return image if image.shape[:2] == size else resized(image, size[0], size[1], method, False)

        return run

    def kernel(self, node: Node, seed: int) -> RecordKernel:
        draw, with_partners, fields = self.drawing(seed, node.id), self._finding(node, seed), node.written()
        changes = {name: self.change(fields[name]) for name in self.fields + self.masks}
        blanks = dict.fromkeys(self.fields, self.fill) | {name: fields[name].kind.blank for name in self.masks}

        def start(keys: np.ndarray) -> RecordFunction:
            draws = draw(keys)

            def run(number: int, record: Record, places: Record) -> None:
                if cause := self._unfit(record, record):
                    raise ValueError(cause)
                parts = with_partners(dict(record), int(keys[number]))
                sizes = [part[self.fields[0]].shape[:2] for part in parts]
                height, width = self.size or sizes[0]
                frames = _frames(sizes, height, width, draws[number])
                for name, change in changes.items():
                    shape, dtype = (height, width, *record[name].shape[2:]), record[name].dtype
                    record[name] = places[name] if name in places else buffers.empty(shape, dtype)
                    record[name].fill(blanks[name])
                    for part, frame in zip(parts, frames, strict=True):
                        _paste(record[name], change(part[name], frame[2:], None), frame)
                placements = [onto((0, 0, *size), frame) for size, frame in zip(sizes, frames, strict=True)]
                record.update(self._all_boxes(parts, placements, height, width))

            return run

        return RecordKernel(start)

    def _finding(self, node: Node, seed: int) -> Callable[[Record, int], list[Record]]:
        """Gives a record and its three partners, which follow from its key alone."""
        [reader], flow = node.readers, node.before
        choose = _choosing(flow)
        draw = drawing_arrays(seed, f"{node.id}:partners", _MOST_TRIES)
        # A bad record that may be left out is reported in its own turn.
        passed_over = RecordError if node.scope.skip_errors else LeftOut

        def with_partners(record: Record, key: int) -> list[Record]:
            parts = [record]
            for position in choose(draw(np.array([key]))[0]):
                try:
                    partner = reader.record(key & ~POSITION_MASK | int(position))
                except passed_over:
                    continue
                # An error here would name the wrong record. The partner raises it in its own turn.
                if not self._unfit(partner, record):
                    parts.append(partner)
                if len(parts) == _PARTS:
                    break
            return (parts * _PARTS)[:_PARTS]

        return with_partners

    def _unfit(self, part: Record, record: Record) -> str | None:
        """Why it cannot be one of the four in the record's mosaic."""
        first, size = self.fields[0], part[self.fields[0]].shape[:2]
        if 0 in size:
            return f"'{first}' has no pixels"
        for name in self.fields + self.masks:
            if part[name].shape != (wanted := (*size, *record[name].shape[2:])):
                return f"'{name}' is {list(part[name].shape)}, and should be {list(wanted)} to go with '{first}'"
        for name in self.per_box:
            if len(part[name]) != len(part[self.boxes[0]]):
                return f"'{name}' has {len(part[name]):,} entries for {len(part[self.boxes[0]]):,} boxes"
        return None

    def _all_boxes(self, parts: Sequence[Record], placements: Sequence[np.ndarray], height: int, width: int) -> Record:
        """The boxes of all four that have an area in the result, and their entries in the `per_box` fields."""
        joined: Record = {}
        for name in self.boxes:
            found = [moved(part[name], at, height, width) for part, at in zip(parts, placements, strict=True)]
            joined[name], is_kept = (np.concatenate(each) for each in zip(*found, strict=True))
            joined |= {other: np.concatenate([part[other] for part in parts])[is_kept] for other in self.per_box}
        return joined


def _choosing(flow: Flow) -> Callable[[np.ndarray], np.ndarray]:
    """Turns draws in [0, 1) into positions. Each is as likely as it is common in an epoch, as of a mix."""
    candidates = flow.fit_rows if flow.positions is None else flow.positions
    if flow.how_often is None:
        return lambda draws: candidates[(draws * len(candidates)).astype(np.int64)]
    ends = np.cumsum(flow.how_often(flow.source_positions(candidates)))
    return lambda draws: candidates[ends[:-1].searchsorted(draws * ends[-1], "right")]


def _frames(sizes: Sequence[tuple[int, int]], height: int, width: int, draws: Sequence[float]) -> list[Box]:
    """Where the four lie, from the top left on. They meet in the middle half of the result, and may reach past it."""
    row, column = int((0.25 + draws[0] / 2) * height), int((0.25 + draws[1] / 2) * width)
    frames = []
    for number, size in enumerate(sizes):
        scale = min(height / size[0], width / size[1]) / 2
        tall, wide = (max(round(side * scale), 1) for side in size)
        frames.append((row - tall if number < 2 else row, column if number % 2 else column - wide, tall, wide))
    return frames


def _paste(canvas: np.ndarray, image: np.ndarray, frame: Box) -> None:
    top, left, tall, wide = frame
    covered = canvas[max(top, 0) : top + tall, max(left, 0) : left + wide]
    covered[...] = image[max(-top, 0) :, max(-left, 0) :][: covered.shape[0], : covered.shape[1]]
