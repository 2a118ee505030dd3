"""The base class of steps that change images, and move their masks and boxes with them."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Self

import numpy as np
import pydantic
from pydantic import BeforeValidator

from pipeline_cli.core import buffers
from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.fields import Field
from pipeline_cli.core.options import Names, option
from pipeline_cli.modalities.image.kinds import (
    Boxes,
    Image,
    Mask,
    PerBox,
    SingleBox,
    is_image,
    is_single_box,
    one_frame,
    seems_planar,
)
from pipeline_cli.modalities.image.pixels.boxes import moved
from pipeline_cli.steps.base import Node, Scope, Step, Traits, map_traits
from pipeline_cli.steps.blocks import Record
from pipeline_cli.steps.flow import Flow
from pipeline_cli.steps.formats.base import all_formats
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


class PixelStep(Step):
    """A step whose option `fields` is `image` by default. Records with no such field have their clips taken."""

    def settled(self, flow: Flow) -> Self:
        fields = flow.schema.fields
        # A run's saved spec spells the default out, so it is told by its value.
        if dict(self)["fields"] != ["image"] or "image" in fields:
            return self
        decoded = {format.default_output for format in all_formats() if format.is_media}
        clips = [name for name, field in fields.items() if field.has_frames]
        # A clip that has been taken apart leaves one frame under its name.
        clips = clips or [name for name, field in fields.items() if name in decoded and _is_frame(field)]
        if not clips and not flow.schema.open:
            # After a step with an error only names are known, and that error should not be echoed.
            clips = [name for name, field in fields.items() if field.shape is None and name in decoded]
        return self.model_copy(update={"fields": clips}) if clips else self


class ImageStep(PixelStep):
    """A step that changes images, each [height, width, channels] or [height, width], and keeps their dtype.

    A subclass sees only single images. Each frame of a clip is given to it in turn, with the same draws.
    """

    # How many random numbers it draws per record.
    draws: ClassVar[int] = 0
    rearranges: ClassVar[bool] = False
    # Whether it counts in pixels, so that a mask of another size would slip against its image.
    needs_one_size: ClassVar[bool] = False

    fields: Names = option("The images or clips. A random step gives them all one draw.", ["image"], min_length=1)
    masks: Names = option(
        "Fields that follow the images' geometry, here and in every later step, and keep their values.", []
    )
    boxes: Names = option("The same for fields of [n, 4] or [4]: left, top, right and bottom, in pixels.", [])
    per_box: Names = option("Fields with an entry for each box, which goes when its box leaves the image.", [])

    def placement(self, height: int, width: int, draws: Any) -> np.ndarray | None:
        """Where the points of an image of this size go. None if they stay."""
        return None

    @property
    def moves_points(self) -> bool:
        return type(self).placement is not ImageStep.placement

    @property
    def least_visible(self) -> float:
        """The share of a box's area that must stay in the image, or the box goes."""
        return 0

    @property
    def field_options(self) -> dict[str, Any]:
        """The options that name its fields, for a step that stands in for it."""
        return self.model_dump(include={"fields", "masks", "boxes", "per_box"})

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

    @property
    def new_size(self) -> list[int] | None:
        """The height and width of every result, which is its option `size`. None if each image keeps its own."""
        return getattr(self, "size", None)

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
        images = super().settled(flow).fields
        flow = flow.following(self.masks, Mask, images)
        for name in self.boxes:
            flow = flow.following([name], SingleBox if _has_single_box(flow, name) else Boxes, images)
        return flow.following(self.per_box, PerBox, self.boxes)

    def settled(self, flow: Flow) -> Self:
        step, flow = super().settled(flow), self.declare(flow)
        masks = [name for name in flow.followers(Mask, step.fields) if name not in step.fields]
        boxes = flow.followers(Boxes, step.fields) if self.moves_points else []
        lists = [name for name in boxes if not _has_single_box(flow, name)]
        found = {"masks": masks, "boxes": boxes, "per_box": flow.followers(PerBox, lists)}
        return step.model_copy(update={key: list(dict.fromkeys(getattr(self, key) + it)) for key, it in found.items()})

    def infer(self, flow: Flow, scope: Scope) -> Flow:
        written = {}
        for key in ("fields", "masks"):
            for number, name in enumerate(getattr(self, key)):
                field = need_image(flow, name, (key, number), takes_frames=is_clip(flow, name))
                kind = Mask(field.kind.follows, field.kind.blank) if key == "masks" else field.kind
                if field.shape is not None:
                    frames = field.shape[:1] if field.has_frames else ()
                    size = self.new_size or field.shape[len(frames) :][:2]
                    field = replace(field, shape=(*frames, *size, *field.shape[len(frames) + 2 :]))
                written[name] = replace(field, kind=kind)
        self._refuse_masks_of_frames(flow)
        after = flow.writing(written | self._boxes_after(flow))
        return after.thinned() if self.traits(flow, scope).may_drop else after

    def _refuse_masks_of_frames(self, flow: Flow) -> None:
        """A mask of [frames, height, width] would be taken for [height, width, channels]."""
        if not any(is_clip(flow, name) for name in self.fields):
            return
        for number, name in enumerate(self.masks):
            if (field := flow.schema.need(name)).shape and field.shape[2:] not in ((), (1,)):
                message = f"'{name}' is {field}, but a clip's mask is one [height, width] for all of its frames"
                raise SpecError("shape-mismatch", message, at=("masks", number))

    def _boxes_after(self, flow: Flow) -> dict[str, Field]:
        if self.per_box and (len(self.boxes) != 1 or _has_single_box(flow, self.boxes[0])):
            raise SpecError("invalid-value", "`per_box` needs exactly one field of `boxes`, of [n, 4]", at=("per_box",))
        if self.boxes and flow.batch:
            message = f"'{self.name}' cannot move boxes that have been padded"
            raise SpecError("invalid-order", message, "Move it before `batch`.")
        written = {}
        for key in ("boxes", "per_box"):
            for number, name in enumerate(getattr(self, key)):
                field, is_boxes = flow.schema.need(name, (key, number)), key == "boxes"
                if is_boxes and is_single_box(field) and not field.is_text:
                    written[name] = replace(field, dtype="float32")
                    continue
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
        changes = []
        for kind, names in ((Image, self.fields), (Mask, self.masks)):
            for name in names:
                field = fields[name]
                image = replace(one_frame(field), kind=kind(blank=field.kind.blank))
                prepare, change = self.prepared_change(image, seed, node.id)
                changes.append((name, prepare, _for_each_frame(change) if field.has_frames else change))
        same_sized = [*self.fields[:1], *self.masks] if self.masks and self.needs_one_size else []
        may_be_turned = self._mask_may_be_turned(node.before)

        def start(keys: np.ndarray) -> RecordFunction:
            draws = draw(keys) if self.boxes else []
            prepared = [(name, change, prepare(keys)) for name, prepare, change in changes]

            def change_pixels(number: int, record: Record, places: Record) -> None:
                for name, change, arguments in prepared:
                    record[name] = change(record[name], arguments[number], places.get(name))

            def with_followers(number: int, record: Record, places: Record) -> None:
                size = _size(record[self.fields[0]]) if self.boxes else None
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
            height, width = _size(record[self.fields[0]])
            boxes, is_kept = moved(record[name].reshape(-1, 4), placement, height, width, self.least_visible)
            if record[name].shape == (4,):
                boxes = boxes[0] if is_kept[0] else np.full(4, -1, np.float32)
            record[name] = boxes
        for name in self.per_box:
            if len(record[name]) != len(is_kept):
                raise ValueError(f"'{name}' has {len(record[name]):,} entries for {len(is_kept):,} boxes")
            record[name] = record[name][is_kept]


def _is_frame(field: Field) -> bool:
    return is_image(field) and len(field.shape or ()) == 3


def _for_each_frame(change: Change) -> Change:
    def run(frames: np.ndarray, draws: Any, out: np.ndarray | None) -> np.ndarray:
        if not len(frames):
            raise ValueError("the clip has no frames")
        for number, frame in enumerate(frames):
            place = None if out is None else out[number]
            changed = change(frame, draws, place)
            if out is None:
                out = buffers.empty((len(frames), *changed.shape), changed.dtype)
            if changed is not place:
                out[number] = changed
        assert out is not None
        return out

    return run


def _size(pixels: np.ndarray) -> tuple[int, ...]:
    """The height and width of an image, or of a clip's frames."""
    return pixels.shape[1:3] if pixels.ndim == 4 else pixels.shape[:2]


def _check_sizes(record: Record, names: list[str]) -> None:
    sizes = {name: " x ".join(map(str, _size(record[name]))) for name in names}
    if len(set(sizes.values())) > 1:
        raise ValueError(", but ".join(f"'{name}' is {size}" for name, size in sizes.items()))


def _check_not_turned(record: Record, image: str, masks: list[str]) -> None:
    """A resize would hide that a mask lies on its side, as when EXIF turns only the photo."""
    height, width = _size(record[image])
    for name in masks:
        if height != width and record[name].shape[:2] == (width, height):
            raise ValueError(f"'{name}' is {width} x {height}, but '{image}' is {height} x {width}: one was turned")


def _has_single_box(flow: Flow, name: str) -> bool:
    return name in flow.schema.fields and is_single_box(flow.schema.fields[name])


def check_fill(flow: Flow, names: Sequence[str], fill: float) -> None:
    """Refuses a step's `fill` that one of these images cannot hold."""
    for name in names:
        field = flow.schema.need(name)
        if field.is_integer and not np.iinfo(field.array_type).min <= fill <= np.iinfo(field.array_type).max:
            raise SpecError("invalid-value", f"'{name}' is {field}, which cannot hold this", at=("fill",))


def is_clip(flow: Flow, name: str) -> bool:
    return name in flow.schema.fields and flow.schema.fields[name].has_frames


def need_image(flow: Flow, name: str, at: tuple[str, int], *, takes_frames: bool = False) -> Field:
    """The field, if it is [height, width] or [height, width, channels], or perhaps several frames of the latter."""
    fields = flow.schema.fields
    if name == "image" and "path" in fields and not flow.schema.open and fields.keys().isdisjoint([name, "image_0"]):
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
