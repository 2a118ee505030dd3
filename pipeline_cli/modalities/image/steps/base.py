"""The base class of steps that change images, and move their masks and boxes with them."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Self

import numpy as np
import pydantic
from pydantic import BeforeValidator

from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.fields import Field
from pipeline_cli.core.options import Names, option
from pipeline_cli.modalities.image.kinds import Boxes, Image, Mask, PerBox, seems_planar
from pipeline_cli.modalities.image.pixels.boxes import moved
from pipeline_cli.steps.base import Node, Scope, Step, Traits, map_traits
from pipeline_cli.steps.blocks import Record
from pipeline_cli.steps.flow import Flow
from pipeline_cli.steps.kernels import RecordFunction, RecordKernel
from pipeline_cli.steps.randomness import drawing

_Side = Annotated[int, pydantic.Field(gt=0, le=32768)]
_Sides = Annotated[list[_Side], pydantic.Field(min_length=2, max_length=2)]
Size = Annotated[
    _Sides,
    BeforeValidator(
        lambda value: [value, value] if type(value) is int else value, json_schema_input_type=_Side | _Sides
    ),
]
# Takes an image, its record's draws, and perhaps an array to write into. It leaves the image as it is.
Change = Callable[[np.ndarray, Any, np.ndarray | None], np.ndarray]
# What gives an argument for each key of a block, and the change that takes this in place of the draws.
PreparedChange = tuple[Callable[[np.ndarray], Sequence[Any]], Change]


class ImageStep(Step):
    """A step that changes images, each [height, width, channels] or [height, width], and keeps their dtype."""

    # How many random numbers it draws per record.
    draws: ClassVar[int] = 0
    rearranges: ClassVar[bool] = False
    # Whether it counts in pixels, so that a mask of another size would slip against its image.
    needs_one_size: ClassVar[bool] = False

    fields: Names = option("The images. A random step gives them all one draw.", ["image"], min_length=1)
    masks: Names = option(
        "Fields that follow the images' geometry, here and in every later step, and keep their values.", []
    )
    boxes: Names = option("The same for fields of [n, 4]: left, top, right and bottom, in pixels.", [])
    per_box: Names = option("Fields with an entry for each box, which goes when its box leaves the image.", [])

    def placement(self, height: int, width: int, draws: Any) -> np.ndarray | None:
        """Where the points of an image of this size go. None if they stay."""
        return None

    @property
    def moves_points(self) -> bool:
        return type(self).placement is not ImageStep.placement

    @abstractmethod
    def change(self, field: Field) -> Change:
        """What it does to a field of this kind."""

    def prepared_change(self, field: Field, seed: int, purpose: str) -> PreparedChange:
        """The same result as `change`, with all that needs no pixels worked out for a whole block first.

        Python runs several times slower between two images, which push it out of the CPU's cache, and holds the GIL.
        """
        return self.drawing(seed, purpose), self.change(field)

    def drawing(self, seed: int, purpose: str) -> Callable[[np.ndarray], Sequence[Any]]:
        """Gives each key's draws, in the form that `change` takes."""
        return drawing(seed, purpose, self.draws)

    def size_after(self, name: str, field: Field) -> tuple[int | None, ...]:
        return (field.shape or (None, None))[:2]

    def may_fail(self, flow: Flow) -> bool:
        return False

    def narrow(self, wanted: frozenset[str], flow: Flow) -> Self:
        kept = {key: [name for name in getattr(self, key) if name in wanted] for key in ("fields", "masks", "per_box")}
        kept["boxes"] = self.boxes if kept["per_box"] else [name for name in self.boxes if name in wanted]
        if kept["boxes"] and not kept["fields"]:
            # Boxes need the size of their image.
            kept["fields"] = [self.fields[0]]
        return self.model_copy(update=kept)

    def declare(self, flow: Flow) -> Flow:
        flow = flow.following(self.masks, Mask, self.fields).following(self.boxes, Boxes, self.fields)
        return flow.following(self.per_box, PerBox, self.boxes)

    def settled(self, flow: Flow) -> Self:
        flow = self.declare(flow)
        masks = [name for name in flow.followers(Mask, self.fields) if name not in self.fields]
        boxes = flow.followers(Boxes, self.fields) if self.moves_points else []
        found = {"masks": masks, "boxes": boxes, "per_box": flow.followers(PerBox, boxes)}
        return self.model_copy(update={key: list(dict.fromkeys(getattr(self, key) + it)) for key, it in found.items()})

    def infer(self, flow: Flow, scope: Scope) -> Flow:
        written = {}
        for key in ("fields", "masks"):
            for number, name in enumerate(getattr(self, key)):
                field = need_image(flow, name, (key, number))
                kind = Mask(field.kind.follows, field.kind.blank) if key == "masks" else field.kind
                if field.shape is not None:
                    field = replace(field, shape=(*self.size_after(name, field), *field.shape[2:]))
                written[name] = replace(field, kind=kind)
        after = flow.writing(written | self._boxes_after(flow))
        return after.thinned() if self.traits(flow, scope).may_drop else after

    def _boxes_after(self, flow: Flow) -> dict[str, Field]:
        if self.per_box and len(self.boxes) != 1:
            raise SpecError("invalid-value", "`per_box` needs exactly one field of `boxes`", at=("per_box",))
        if self.boxes and flow.batch:
            message = f"'{self.name}' cannot move boxes that have been padded"
            raise SpecError("invalid-order", message, "Move it before `batch`.")
        written = {}
        for key in ("boxes", "per_box"):
            for number, name in enumerate(getattr(self, key)):
                field, is_boxes = flow.schema.need(name, (key, number)), key == "boxes"
                if field.shape == () or (is_boxes and field.shape and (field.is_text or field.shape[1:] != (4,))):
                    message = f"'{name}' is {field}, not {'[n, 4] numbers' if is_boxes else 'a list'}"
                    raise SpecError("shape-mismatch", message, at=(key, number))
                shape = field.shape and (None, *field.shape[1:])
                written[name] = replace(field, dtype="float32" if is_boxes else field.dtype, shape=shape)
        return written

    def _mask_may_be_turned(self, flow: Flow) -> bool:
        """Whether it moves masks with their image, and only the records can tell if their sizes fit."""
        if not (self.masks and self.fields and self.moves_points):
            return False
        return not all(flow.schema.need(name).is_static for name in (self.fields[0], *self.masks))

    def traits(self, flow: Flow, scope: Scope) -> Traits:
        names = [*self.fields, *self.masks, *self.boxes, *self.per_box]
        may_fail = self.may_fail(flow) or self._mask_may_be_turned(flow)
        return map_traits(
            names,
            names,
            random=self.draws > 0,
            rearranges=self.rearranges and not may_fail,
            may_fail=may_fail,
            may_drop=may_fail and scope.skip_errors and not flow.batch,
        )

    def kernel(self, node: Node, seed: int) -> RecordKernel:
        draw, fields = self.drawing(seed, node.id), node.before.schema.fields
        changes = [
            (
                name,
                *self.prepared_change(replace(fields[name], kind=kind(blank=fields[name].kind.blank)), seed, node.id),
            )
            for kind, names in ((Image, self.fields), (Mask, self.masks))
            for name in names
        ]
        same_sized = [*self.fields[:1], *self.masks] if self.masks and self.needs_one_size else []
        may_be_turned = self._mask_may_be_turned(node.before)

        def start(keys: np.ndarray) -> RecordFunction:
            draws = draw(keys) if self.boxes else []
            prepared = [(name, change, prepare(keys)) for name, prepare, change in changes]

            def change_pixels(number: int, record: Record, places: Record) -> None:
                for name, change, arguments in prepared:
                    record[name] = change(record[name], arguments[number], places.get(name))

            def with_followers(number: int, record: Record, places: Record) -> None:
                size = record[self.fields[0]].shape[:2] if self.boxes else None
                if same_sized:
                    _check_sizes(record, same_sized)
                elif may_be_turned:
                    _check_not_turned(record, self.fields[0], self.masks)
                change_pixels(number, record, places)
                if size:
                    self._move_boxes(record, self.placement(size[0], size[1], draws[number]))

            return with_followers if self.masks or self.boxes else change_pixels

        return RecordKernel(start)

    def _move_boxes(self, record: Record, placement: np.ndarray | None) -> None:
        if placement is None:
            return
        for name in self.boxes:
            record[name], is_kept = moved(record[name], placement, *record[self.fields[0]].shape[:2])
        for name in self.per_box:
            if len(record[name]) != len(is_kept):
                raise ValueError(f"'{name}' has {len(record[name]):,} entries for {len(is_kept):,} boxes")
            record[name] = record[name][is_kept]


def _check_sizes(record: Record, names: list[str]) -> None:
    sizes = {name: " x ".join(map(str, record[name].shape[:2])) for name in names}
    if len(set(sizes.values())) > 1:
        raise ValueError(", but ".join(f"'{name}' is {size}" for name, size in sizes.items()))


def _check_not_turned(record: Record, image: str, masks: list[str]) -> None:
    """A resize would hide that a mask lies on its side, as when EXIF turns only the photo."""
    height, width = record[image].shape[:2]
    for name in masks:
        if height != width and record[name].shape[:2] == (width, height):
            raise ValueError(f"'{name}' is {width} x {height}, but '{image}' is {height} x {width}: one was turned")


def need_image(flow: Flow, name: str, at: tuple[str, int], *, takes_frames: bool = False) -> Field:
    """The field, if it is [height, width] or [height, width, channels], or perhaps several frames of the latter."""
    if name not in flow.schema.fields and not flow.schema.open and "path" in flow.schema.fields and name == "image":
        raise SpecError("unknown-field", "there is no 'image' yet at this step", "Put `decode` before it.", at)
    field = flow.schema.need(name, at)
    if field.has_channels_first:
        message = f"'{name}' is {field} here, with its channels first, and this step needs them last"
        hint = "Put `channels_first` once, after the other steps on images, or `channels_last` before this step."
        raise SpecError("invalid-order", message, hint, at)
    ranks = (2, 3, 4) if takes_frames else (2, 3)
    if field.is_text or (field.shape is not None and len(field.shape) not in ranks):
        message = f"'{name}' is {field}, not an image of [height, width, channels]"
        raise SpecError("shape-mismatch", message, "Put `decode` before this step." if field.is_text else None, at)
    if seems_planar(field):
        message = f"'{name}' is {field}, so its channels seem to be first, and this step needs them last"
        hint = (
            f"Put `channels_last: {name}` before this step, and `channels_first` after the steps on images. "
            "Or give [height, width, channels] in the data, as a PIL image or `permute(1, 2, 0)` does."
        )
        raise SpecError("shape-mismatch", message, hint, at)
    return field
