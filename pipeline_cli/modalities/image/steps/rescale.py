"""The step that scales pixels, or other numbers, by a fixed factor."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Any, Self

import numpy as np
import pydantic

from pipeline_cli.core import buffers
from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.fields import Field, Level
from pipeline_cli.core.options import Finite, Names, as_list, option
from pipeline_cli.modalities.image.kinds import Mask, PlanarImage, seems_planar
from pipeline_cli.modalities.image.steps.base import PixelStep
from pipeline_cli.steps.base import Node, Scope, Traits, map_traits
from pipeline_cli.steps.blocks import Block
from pipeline_cli.steps.flow import Flow
from pipeline_cli.steps.kernels import BlockKernel, FieldAllocator

_Deviation = Annotated[Finite, pydantic.Field(gt=0)]
_Means = Annotated[
    list[Finite],
    pydantic.Field(min_length=1),
    pydantic.BeforeValidator(as_list, json_schema_input_type=Finite | list[Finite]),
]
_Deviations = Annotated[
    list[_Deviation],
    pydantic.Field(min_length=1),
    pydantic.BeforeValidator(as_list, json_schema_input_type=_Deviation | list[_Deviation]),
]


def _default_factor(field: Field) -> float:
    return 1 / (65535 if field.dtype == "uint16" else 255)


class Rescale(PixelStep):
    """Gives `value * scale + offset` as float32, less any `mean` and divided by any `std`.

    With those two, it is torchvision's `ToTensor` and `Normalize`.

    Put `random_color` and `rand_augment` before a `mean` and `std`. Floats also need a `scale`, which is 1 if they go
    from 0 to 1.
    """

    name = "rescale"
    main = "scale"

    scale: Finite | None = option("The factor. By default 1/255, or 1/65535 for uint16.", None)
    offset: Finite = option("What is added afterwards.", 0.0)
    mean: _Means | None = option("What is then subtracted: one number, or one for each channel.", None)
    std: _Deviations | None = option("What all is then divided by: one number, or one for each channel.", None)
    fields: Names = option("The fields.", ["image"], min_length=1)
    masks: Names = option("Fields to leave as they are. They follow the images' geometry in later steps.", [])

    def factor(self, field: Field) -> float:
        return _default_factor(field) if self.scale is None else self.scale

    def coefficients(self, field: Field) -> tuple[np.ndarray, np.ndarray]:
        """The whole step as one factor and one offset. Each is a number, or has one for each channel."""
        mean, std = np.broadcast_arrays(np.squeeze(self.mean or 0.0), np.squeeze(self.std or 1.0))
        return np.asarray(self.factor(field) / std), np.asarray((self.offset - mean) / std)

    def constants(self, name: str, node: Node) -> tuple[np.ndarray, np.ndarray]:
        """The same as float32, shaped to broadcast over the field where the optimiser has put the step."""
        before, after = node.before.schema.fields[name], node.after.schema.fields[name]
        factor, offset = (after.along_channels(it.astype(np.float32)) for it in self.coefficients(before))
        return factor, offset

    def implied_options(self, flow: Flow) -> dict[str, Any]:
        factors = {_default_factor(flow.schema.fields[name]) for name in self.fields}
        return {"scale": factors.pop()} if len(factors) == 1 else {}

    def exported_options(self, node: Node) -> dict[str, Any]:
        return super().exported_options(node) | {"scale": self.factor(node.before.schema.fields[self.fields[0]])}

    def declare(self, flow: Flow) -> Flow:
        return flow.following(self.masks, Mask, self.settled(flow).fields)

    def narrow(self, wanted: frozenset[str], flow: Flow) -> Self:
        return self.model_copy(update={"fields": [name for name in self.fields if name in wanted]})

    def infer(self, flow: Flow, scope: Scope) -> Flow:
        written = {}
        for number, name in enumerate(self.fields):
            field = flow.schema.need(name, ("fields", number))
            if field.is_text:
                raise SpecError("invalid-value", f"'{name}' is text", "Decode or cast it first.", ("fields", number))
            if self.mean or self.std:
                field = self._standardizable(name, field)
            written[name] = self._field_after(field.undated())
        return flow.writing(written)

    def _standardizable(self, name: str, field: Field) -> Field:
        """The field, with the place of its channels settled. Raises SpecError if `mean` and `std` do not fit it."""
        if field.is_float and self.scale is None:
            message = f"'{name}' is {field}, so it may have been scaled already"
            hint = "Add `scale: 1` if it goes from 0 to 1, as after `ToTensor`, or `scale: 0.00392156863` for 0 to 255."
            raise SpecError("missing-key", message, hint)
        counts = {key: len(it) for key, it in (("mean", self.mean), ("std", self.std)) if it and len(it) > 1}
        if len(set(counts.values())) > 1:
            raise SpecError("invalid-value", "`mean` and `std` differ in length", at=("std",))
        if not counts or (shape := field.shape) is None:
            return field
        if seems_planar(field):
            field = replace(field, kind=PlanarImage())
        key, count = counts.popitem()
        if len(shape) < 3 or shape[field.kind.channel_axis] != count:
            message = f"`{key}` is for {count} channels, but '{name}' is {field}"
            raise SpecError("shape-mismatch", message, "Give one number, or one for each channel.", (key,))
        return field

    def _field_after(self, field: Field) -> Field:
        factor, offset = self.coefficients(field)
        ends = (0, np.iinfo(field.dtype).max) if field.dtype in ("uint8", "uint16") else field.bounds
        bounds = None
        if ends:
            low, high = np.sort([np.multiply(end, factor) + offset for end in ends], axis=0)
            bounds = _level(low), _level(high)
        kind = field.kind.rescaled(lambda value: float(value * factor.flat[0] + offset.flat[0]))
        return replace(field, dtype="float32", kind=kind, scaled="rescale", bounds=bounds)

    def traits(self, flow: Flow, scope: Scope) -> Traits:
        return map_traits(self.fields, self.fields, takes="batch", widens=True, pointwise=True)

    def kernel(self, node: Node, seed: int) -> BlockKernel:
        constants = {name: self.constants(name, node) for name in self.fields}

        def run(block: Block, allocate: FieldAllocator) -> Block:
            scaled = {name: allocate(name, block[name].shape, np.float32) for name in constants}
            for name, (factor, offset) in constants.items():
                has_offset = offset.any()
                if factor.ndim == 1:
                    # NumPy is several times slower along three channels than along a whole row.
                    factor, offset = (np.tile(it, (block[name].shape[-2], 1)) for it in (factor, offset))
                for given, written in _parts(block[name], scaled[name]):
                    np.multiply(given, factor, written, dtype=np.float32, casting="unsafe")
                    if has_offset:
                        written += offset
            return scaled

        return BlockKernel(run)


def _level(values: np.ndarray) -> Level:
    return tuple(values.tolist()) if values.ndim else float(values)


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
