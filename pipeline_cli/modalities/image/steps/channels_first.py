"""The step that puts an image's channels before its height and width."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.fields import Field
from pipeline_cli.core.kinds import VALUE
from pipeline_cli.core.options import Names, option
from pipeline_cli.modalities.image.kinds import USUAL_CHANNELS, PlanarImage
from pipeline_cli.modalities.image.steps.base import need_image
from pipeline_cli.steps.base import FieldsStep, Node, Scope, Traits, map_traits
from pipeline_cli.steps.blocks import Block
from pipeline_cli.steps.flow import Flow
from pipeline_cli.steps.kernels import BlockKernel, FieldAllocator


class ChannelsFirst(FieldsStep):
    """Gives images as contiguous [channels, height, width], as PyTorch takes them. Masks and boxes stay as they are.

    A grey [height, width] gets one channel, and frames become [frames, channels, height, width].
    """

    name = "channels_first"

    fields: Names = option("The images.", ["image"], min_length=1)

    def infer(self, flow: Flow, scope: Scope) -> Flow:
        written = {}
        for number, name in enumerate(self.fields):
            at = ("fields", number)
            field = need_image(flow, name, at, takes_frames=True)
            _check_movable(name, field, flow, at)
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


def _check_movable(name: str, field: Field, flow: Flow, at: tuple[str, int]) -> None:
    kind, shape = field.kind, field.shape or ()
    if kind.follows_geometry:
        message = f"'{name}' marks places in an image, and so keeps its shape"
        raise SpecError("invalid-value", message, "Name only the images.", at)
    if kind.is_sequence and None in shape and not flow.batch:
        message = f"'{name}' varies in length, and `batch` pads it only as long as that is its first dimension"
        raise SpecError("invalid-order", message, "Move `channels_first` after `batch`.", at)
    if kind == VALUE and len(shape) > 2 and shape[-3] in USUAL_CHANNELS and shape[-1] not in (None, *USUAL_CHANNELS):
        message = f"'{name}' is {field}, so its channels seem to be first already"
        raise SpecError("shape-mismatch", message, "Remove `channels_first`.", at)
