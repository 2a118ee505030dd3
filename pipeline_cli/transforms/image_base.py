"""What the image steps share."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Self

import numpy as np
import pydantic
from pydantic import BeforeValidator

from pipeline_cli.diagnostics import Mistake
from pipeline_cli.options import Names, option
from pipeline_cli.schema import Field
from pipeline_cli.transforms.base import Node, Scope, Step, Traits, map_traits
from pipeline_cli.transforms.blocks import Record
from pipeline_cli.transforms.flow import Flow
from pipeline_cli.transforms.kernels import RecordFunction, RecordKernel
from pipeline_cli.transforms.randomness import drawing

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


class ImageStep(Step):
    """Works on [height, width, channels] or [height, width], and keeps the dtype."""

    # How many random numbers it draws per record.
    draws: ClassVar[int] = 0
    rearranges: ClassVar[bool] = False

    fields: Names = option("The images. They share one random draw.", ["image"], min_length=1)
    masks: Names = option(
        "Fields that follow the images' geometry, here and in every later step, and keep their values.", []
    )

    @abstractmethod
    def change(self, about: Field) -> Change:
        """What it does to a field of this kind."""

    def drawing(self, seed: int, purpose: str) -> Callable[[np.ndarray], Sequence[Any]]:
        """Gives each key's draws, in the form that `change` takes."""
        return drawing(seed, purpose, self.draws)

    def size_after(self, name: str, about: Field) -> tuple[int | None, ...]:
        return (about.shape or (None, None))[:2]

    def may_fail(self, flow: Flow) -> bool:
        return False

    def narrow(self, wanted: frozenset[str], flow: Flow) -> Self:
        kept = {key: [name for name in getattr(self, key) if name in wanted] for key in ("fields", "masks")}
        return self.model_copy(update=kept)

    def declare(self, flow: Flow) -> Flow:
        return flow.masking(self.masks, self.fields)

    def settled(self, flow: Flow) -> Self:
        named = self.fields + self.masks
        following = [
            name for name, about in flow.schema.fields.items() if about.follows & {*self.fields} and name not in named
        ]
        return self.model_copy(update={"masks": self.masks + following}) if following else self

    def infer(self, flow: Flow, scope: Scope) -> Flow:
        written = {}
        for key in ("fields", "masks"):
            for number, name in enumerate(getattr(self, key)):
                about = need_image(flow, name, (key, number))
                kind = "mask" if key == "masks" else about.kind
                if about.shape is not None:
                    about = replace(about, shape=(*self.size_after(name, about), *about.shape[2:]))
                written[name] = replace(about, kind=kind)
        after = flow.writing(written)
        return after.thinned() if self.traits(flow, scope).may_drop else after

    def traits(self, flow: Flow, scope: Scope) -> Traits:
        names, may_fail = self.fields + self.masks, self.may_fail(flow)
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
        changes = [(name, self.change(replace(fields[name], kind="image"))) for name in self.fields]
        changes += [(name, self.change(replace(fields[name], kind="mask"))) for name in self.masks]

        def start(keys: np.ndarray) -> RecordFunction:
            draws = draw(keys)

            def run(number: int, record: Record, places: Record) -> None:
                for name, change in changes:
                    record[name] = change(record[name], draws[number], places.get(name))

            return run

        return RecordKernel(start)


def need_image(flow: Flow, name: str, at: tuple[str, int]) -> Field:
    if name not in flow.schema.fields and not flow.schema.open and "path" in flow.schema.fields and name == "image":
        raise Mistake("unknown-field", "there is no 'image' yet at this step", "Put `decode` before it.", at)
    about = flow.schema.need(name, at)
    if about.is_text or (about.shape is not None and len(about.shape) not in (2, 3)):
        hint = "Put `decode` before this step." if about.is_text else None
        raise Mistake("shape-mismatch", f"'{name}' is {about}, not an image of [height, width, channels]", hint, at)
    return about
