"""The step that scales pixels, or other numbers, by a fixed factor."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self

import numpy as np

from pipeline_cli.core import buffers
from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.fields import Field
from pipeline_cli.core.options import Finite, Names, option
from pipeline_cli.modalities.image.kinds import Mask
from pipeline_cli.steps.base import Node, Scope, Step, Traits, map_traits
from pipeline_cli.steps.blocks import Block
from pipeline_cli.steps.flow import Flow
from pipeline_cli.steps.kernels import BlockKernel, FieldAllocator


def _default_factor(field: Field) -> float:
    return 1 / (65535 if field.dtype == "uint16" else 255)


class Rescale(Step):
    """Gives `value * scale + offset` as float32."""

    name = "rescale"
    main = "scale"

    scale: Finite | None = option("The factor. By default 1/255, or 1/65535 for uint16.", None)
    offset: Finite = option("What is added afterwards.", 0.0)
    fields: Names = option("The fields.", ["image"], min_length=1)
    masks: Names = option("Fields to leave as they are. They follow the images' geometry in later steps.", [])

    def factor(self, field: Field) -> float:
        return _default_factor(field) if self.scale is None else self.scale

    def implied_options(self, flow: Flow) -> dict[str, Any]:
        factors = {_default_factor(flow.schema.fields[name]) for name in self.fields}
        return {"scale": factors.pop()} if len(factors) == 1 else {}

    def exported_options(self, node: Node) -> dict[str, Any]:
        return super().exported_options(node) | {"scale": self.factor(node.before.schema.fields[self.fields[0]])}

    def declare(self, flow: Flow) -> Flow:
        return flow.following(self.masks, Mask, self.fields)

    def narrow(self, wanted: frozenset[str], flow: Flow) -> Self:
        return self.model_copy(update={"fields": [name for name in self.fields if name in wanted]})

    def infer(self, flow: Flow, scope: Scope) -> Flow:
        written = {}
        for number, name in enumerate(self.fields):
            field = flow.schema.need(name, ("fields", number))
            if field.is_text:
                raise SpecError("invalid-value", f"'{name}' is text", "Decode or cast it first.", ("fields", number))
            written[name] = self._field_after(field.undated())
        return flow.writing(written)

    def _field_after(self, field: Field) -> Field:
        def scale(value: float) -> float:
            return value * self.factor(field) + self.offset

        ends = (0, np.iinfo(field.dtype).max) if field.dtype in ("uint8", "uint16") else field.bounds
        bounds = (min(map(scale, ends)), max(map(scale, ends))) if ends else None
        return replace(field, dtype="float32", kind=field.kind.rescaled(scale), scaled="rescale", bounds=bounds)

    def traits(self, flow: Flow, scope: Scope) -> Traits:
        return map_traits(self.fields, self.fields, takes="batch", widens=True, pointwise=True)

    def kernel(self, node: Node, seed: int) -> BlockKernel:
        factors = {name: np.float32(self.factor(node.before.schema.fields[name])) for name in self.fields}

        def run(block: Block, allocate: FieldAllocator) -> Block:
            scaled = {name: allocate(name, block[name].shape, np.float32) for name in factors}
            for name, factor in factors.items():
                for given, written in _parts(block[name], scaled[name]):
                    np.multiply(given, factor, written, dtype=np.float32, casting="unsafe")
                    if self.offset:
                        written += np.float32(self.offset)
            return scaled

        return BlockKernel(run)


def _parts(values: np.ndarray, out: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The values with their places: all at once, or from a view with the channels first, one image at a time.

    NumPy is twice as slow on such a view. One image's planes stay in the processor's cache, so splitting them is cheap.
    """
    if not values.flags.c_contiguous:
        from pipeline_cli.modalities.image.pixels.planes import is_worth_splitting, split

        if is_worth_splitting(values):
            planes = buffers.empty(values.shape[-3:], values.dtype)
            yield from ((split(values[index], planes), out[index]) for index in np.ndindex(values.shape[:-3]))
            return
    yield values, out
