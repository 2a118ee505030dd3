"""The steps that put an image's channels before its height and width, or after them."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.fields import Field
from pipeline_cli.core.kinds import Shape
from pipeline_cli.core.options import Names, option
from pipeline_cli.modalities.image.kinds import USUAL_CHANNELS, Image, PlanarImage, seems_planar
from pipeline_cli.modalities.image.steps.base import PixelStep, need_image
from pipeline_cli.steps.base import FieldsStep, Node, Scope, Traits, map_traits
from pipeline_cli.steps.blocks import Block
from pipeline_cli.steps.flow import Flow
from pipeline_cli.steps.kernels import BlockKernel, FieldAllocator


class ChannelsFirst(PixelStep, FieldsStep):
    """Gives images as contiguous [channels, height, width], as PyTorch takes them. Masks and boxes stay as they are.

    A grey [height, width] gets one channel, and frames become [frames, channels, height, width].

    - It may come before or after `batch`. With `rescale`, in either order, it makes one copy, straight into the batch,
      and the store still holds `uint8`.
    - A crop, a flip or `cutmix` after it is an error. `rescale`, `normalize`, `mixup`, `height()`, `width()` and `pipe
      inspect --plot` work on either side of it.
    - A `batch` after it takes `pad_shapes` in the new order, such as `{image: [3, 512, 512]}`. For spectrograms of
      varying length, put it after `batch`.
    - `pipe run` takes the same spec. The model's input then has its channels first, also when it is exported, and the
      model turns them back. A model of the type `python` is given them first.
    """

    name = "channels_first"

    fields: Names = option("The images.", ["image"], min_length=1)

    def infer(self, flow: Flow, scope: Scope) -> Flow:
        written = {}
        for number, name in enumerate(self.fields):
            at = ("fields", number)
            if name in flow.schema.fields:
                _check_movable(name, flow.schema.fields[name], flow, at)
            field = need_image(flow, name, at, takes_frames=True)
            shape = field.shape
            if shape is not None:
                shape = (1, *shape) if len(shape) == 2 else (*shape[:-3], shape[-1], *shape[-3:-1])
            written[name] = replace(field, shape=shape, kind=PlanarImage(blank=field.kind.blank))
        return flow.writing(written)

    def traits(self, flow: Flow, scope: Scope) -> Traits:
        return map_traits(self.fields, self.fields, takes="batch", rearranges=True, transposes=True)

    def kernel(self, node: Node, seed: int) -> BlockKernel:
        from pipeline_cli.modalities.image.pixels.planes import copy_planes

        grey = {name for name in self.fields if len(node.before.schema.fields[name].sizes) == 2}

        def run(block: Block, allocate: FieldAllocator) -> Block:
            views = {
                name: np.expand_dims(block[name], -3) if name in grey else np.moveaxis(block[name], -1, -3)
                for name in self.fields
            }
            if node.may_give_views:
                return views
            return {name: copy_planes(view, allocate(name, view.shape, view.dtype)) for name, view in views.items()}

        return BlockKernel(run)


class ChannelsLast(PixelStep, FieldsStep):
    """Turns [channels, height, width], as PyTorch's `ToTensor` gives it, into what the steps on images take.

    The steps on images refuse an array that plainly has its channels first, such as [3, 64, 64]. One with a side under
    8 pixels cannot be told from a small patch of many bands, and is not refused.
    """

    name = "channels_last"

    fields: Names = option("The images, and any masks of [1, height, width].", ["image"], min_length=1)

    def infer(self, flow: Flow, scope: Scope) -> Flow:
        written = {}
        for number, (name, field) in enumerate(self.named_fields(flow)):
            shape = field.shape
            if shape is not None:
                if field.is_text or len(shape) < 3 or _has_channels_last(field, shape):
                    message = f"'{name}' is {field}, not an image of [channels, height, width]"
                    raise SpecError("shape-mismatch", message, "Leave it out of `channels_last`.", ("fields", number))
                shape = (*shape[:-3], *shape[-2:], shape[-3])
            kind = Image(blank=field.kind.blank) if isinstance(field.kind, PlanarImage) else field.kind
            written[name] = replace(field, shape=shape, kind=kind)
        return flow.writing(written)

    def traits(self, flow: Flow, scope: Scope) -> Traits:
        return map_traits(self.fields, self.fields, takes="batch", rearranges=True)

    def kernel(self, node: Node, seed: int) -> BlockKernel:
        def run(block: Block, allocate: FieldAllocator) -> Block:
            moved = {}
            for name in self.fields:
                view = np.moveaxis(block[name], -3, -1)
                moved[name] = allocate(name, view.shape, view.dtype)
                # NumPy copies a whole plane several times faster than each pixel's few channels.
                for channel in range(view.shape[-1]):
                    moved[name][..., channel] = view[..., channel]
            return moved

        return BlockKernel(run)


def _has_channels_last(field: Field, shape: Shape) -> bool:
    if field.has_channels_first:
        return False
    is_declared = isinstance(field.kind, Image) or field.has_frames
    return is_declared or (shape[-1] in USUAL_CHANNELS and shape[-3] not in USUAL_CHANNELS)


def _check_movable(name: str, field: Field, flow: Flow, at: tuple[str, int]) -> None:
    kind, shape = field.kind, field.shape or ()
    if kind.follows_geometry:
        message = f"'{name}' marks places in an image, and so keeps its shape"
        raise SpecError("invalid-value", message, "Name only the images.", at)
    if kind.is_sequence and None in shape and not flow.batch:
        message = f"'{name}' varies in length, and `batch` pads it only as long as that is its first dimension"
        raise SpecError("invalid-order", message, "Move `channels_first` after `batch`.", at)
    if seems_planar(field):
        message = f"'{name}' is {field}, so its channels seem to be first already"
        raise SpecError("shape-mismatch", message, "Remove `channels_first`.", at)
