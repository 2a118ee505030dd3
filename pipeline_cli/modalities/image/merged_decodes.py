"""Runs `decode` with `fast: true` and the resize or crop after it as one step."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import SerializeAsAny

from pipeline_cli.modalities.image.formats.image import ImageFormat
from pipeline_cli.modalities.image.steps.crops import RegionStep, cut
from pipeline_cli.steps.base import Node, Scope, Step, Traits, registered_steps
from pipeline_cli.steps.blocks import Record
from pipeline_cli.steps.decode import Decode
from pipeline_cli.steps.flow import Flow
from pipeline_cli.steps.formats.base import bytes_of
from pipeline_cli.steps.kernels import RecordKernel

if TYPE_CHECKING:
    DecodeWithOptions = Decode
else:
    DecodeWithOptions = registered_steps.by_name["decode"]


class DecodeRegion(DecodeWithOptions):
    """A fast decode and the resize or crop after it, which tells it how finely a JPEG is needed."""

    window: SerializeAsAny[RegionStep]
    # The window draws as it would by itself.
    window_id: str

    @classmethod
    def merging(cls, step: Decode, following: Step, following_id: str) -> Step | None:
        format = step.file_format
        is_fast = isinstance(format, ImageFormat) and format.fast and format.palette == "colors"
        if not is_fast or following.chance is not None:
            return None
        if isinstance(following, RegionStep) and following.fields + following.masks == [step.output]:
            return cls.model_validate(step.model_dump() | {"window": following, "window_id": following_id})
        return None

    @classmethod
    def rebuilt(cls, options: dict[str, Any]) -> Step:
        window = registered_steps.by_name[options["window_id"].partition("#")[0]].rebuilt(options["window"])
        return super().rebuilt(options | {"window": window})

    def __str__(self) -> str:
        return f"{DecodeWithOptions(**self.model_dump(exclude={'window', 'window_id'}))} + {self.window}"

    def merged_with(self, following: Step, following_id: str) -> None:
        return None

    def infer(self, flow: Flow, scope: Scope) -> Flow:
        return self.window.infer(super().infer(flow, scope), scope)

    def traits(self, flow: Flow, scope: Scope) -> Traits:
        return replace(super().traits(flow, scope), random=self.window.draws > 0)

    def kernel(self, node: Node, seed: int) -> RecordKernel:
        from pipeline_cli.modalities.image.codecs.jpeg import read_header

        format = self.file_format
        assert isinstance(format, ImageFormat)
        step, codec, field = self.window, format.codec(node.scope), self.result(node.scope)
        draw, change, finish = step.drawing(seed, self.window_id), step.change(field), step.finish(field)

        def read(
            draws: Sequence[Any], source: str | bytes, _: Record, number: int, out: np.ndarray | None
        ) -> np.ndarray:
            content = bytes_of(source)
            if header := read_header(content):
                size = header.upright_size
                box = step.window(*size, draws[number]) or (0, 0, *size)
                spare = min(box[2] // step.size[0], box[3] // step.size[1])
                shrink = max(ratio for ratio in (1, 2, 4, 8) if ratio <= max(spare, 1))
                if (image := codec.of_jpeg(content, shrink)) is not None:
                    # A tiny image has no exact fraction, and may come out larger than was asked.
                    scale = image.shape[0] / -(-size[0] // shrink) / shrink
                    return finish(cut(image, [int(side * scale) for side in box]), out)
            return change(codec(content), draws[number], out)

        return RecordKernel(
            lambda keys: self._record_function(node, functools.partial(read, draw(keys))), self._fetching_ahead(node)
        )


MERGED_DECODES = (DecodeRegion,)
