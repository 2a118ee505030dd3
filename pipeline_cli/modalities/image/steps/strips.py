"""Lays an image out for `tile` before it is stored, so that each tile is one run of bytes.

In a wide image, every row of a tile lies in another page. Gathering those takes over twice as long from memory, and
from disk it reads many times the tile.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pipeline_cli.core import buffers
from pipeline_cli.steps.base import Node, Scope, Step, Traits, map_traits
from pipeline_cli.steps.blocks import POSITION_MASK, Record
from pipeline_cli.steps.flow import Flow
from pipeline_cli.steps.kernels import RecordFunction, RecordKernel


class Strips(Step):
    """Gives each image as [strips, height, width, ...]: a strip of its whole height for each column of tiles."""

    name = "strips"

    fields: list[str]
    width: int
    stride: int
    # Given a record and its position, raises RecordError unless it has the size for which its tiles were counted.
    check: Callable[[Record, int], None]

    def _lefts(self, width: int) -> list[int]:
        return [*range(0, width - self.width, self.stride), max(width - self.width, 0)]

    def infer(self, flow: Flow, scope: Scope) -> Flow:
        written = {}
        for name in self.fields:
            field = flow.schema.fields[name]
            height, width, *rest = field.shape or (None, None)
            sizes = (len(self._lefts(width)), height, min(width, self.width)) if width else (None, height, None)
            written[name] = replace(field, shape=(*sizes, *rest))
        return flow.writing(written)

    def traits(self, flow: Flow, scope: Scope) -> Traits:
        return map_traits(self.fields, self.fields, may_fail=True, costly=True)

    def fingerprint(self) -> object:
        return [self.name, self.fields, self.width, self.stride]

    def __str__(self) -> str:
        return f"{self.name} {self.width}"

    def kernel(self, node: Node, seed: int) -> RecordKernel:
        def start(keys: np.ndarray) -> RecordFunction:
            def run(row: int, record: Record, places: Record) -> None:
                self.check(record, int(keys[row]) & POSITION_MASK)
                for name in self.fields:
                    image = record[name]
                    strips = [image[:, left : left + self.width] for left in self._lefts(image.shape[1])]
                    shape = (len(strips), *strips[0].shape)
                    out = places[name] if name in places else buffers.empty(shape, image.dtype)
                    record[name] = np.stack(strips, out=out)

            return run

        return RecordKernel(start)
