"""What the image steps share."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Self

import pydantic
from pydantic import BeforeValidator

from pipeline_cli.diagnostics import Mistake
from pipeline_cli.options import Names, option
from pipeline_cli.schema import Field
from pipeline_cli.transforms.base import KEY, Graph, Node, Record, Scope, Step, Tensor, Traits, map_traits
from pipeline_cli.transforms.flow import Flow
from pipeline_cli.transforms.randomness import uniform

_Side = Annotated[int, pydantic.Field(gt=0, le=32768)]
_Sides = Annotated[list[_Side], pydantic.Field(min_length=2, max_length=2)]
Size = Annotated[
    _Sides,
    BeforeValidator(
        lambda value: [value, value] if type(value) is int else value, json_schema_input_type=_Side | _Sides
    ),
]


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
    def transform(self, images: Tensor, about: Field, draws: list[Tensor], *, is_mask: bool) -> Tensor:
        """Takes and gives [batch, height, width, channels]. A random step gets batches of one."""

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
                role = "mask" if key == "masks" else about.role
                if about.shape is not None:
                    about = replace(about, shape=(*self.size_after(name, about), *about.shape[2:]))
                written[name] = replace(about, role=role)
        after = flow.writing(written)
        return after.thinned() if self.traits(flow, scope).may_drop else after

    def traits(self, flow: Flow, scope: Scope) -> Traits:
        names, may_fail = self.fields + self.masks, self.may_fail(flow)
        return map_traits(
            names,
            names,
            random=self.draws > 0,
            rearranges=self.rearranges and not may_fail,
            takes="record" if self.draws or may_fail else "batch",
            may_fail=may_fail,
            may_drop=may_fail and scope.skip_errors and not flow.batch,
        )

    def apply(self, record: Record, node: Node, graph: Graph) -> Record:
        import tensorflow as tf

        def compute(values: Record) -> Record:
            draws, results = uniform(values[KEY], graph.seed, node.id, self.draws), {}
            for name in self.fields + self.masks:
                about = node.before.schema.fields[name]
                axes = [0] * (node.traits.takes == "record") + [-1] * (len(about.shape or "hwc") == 2)
                images = values[name]
                for axis in axes:
                    images = tf.expand_dims(images, axis)
                images.set_shape([None] * 4)
                result = self.transform(images, about, draws, is_mask=name in self.masks)
                results[name] = tf.squeeze(result, axes) if axes else result
            return results

        return graph.guard(node, record, compute, node.written()) if self.may_fail(node.before) else compute(record)


def need_image(flow: Flow, name: str, at: tuple[str, int]) -> Field:
    if name not in flow.schema.fields and not flow.schema.open and "path" in flow.schema.fields and name == "image":
        raise Mistake("unknown-field", "there is no 'image' yet at this step", "Put `decode` before it.", at)
    about = flow.schema.need(name, at)
    if about.is_text or (about.shape is not None and len(about.shape) not in (2, 3)):
        hint = "Put `decode` before this step." if about.is_text else None
        raise Mistake("shape-mismatch", f"'{name}' is {about}, not an image of [height, width, channels]", hint, at)
    return about


def to_dtype(values: Tensor, dtype: Any, *, may_overshoot: bool = True) -> Tensor:
    """Floats back in an image's own type, rounded if that is an integer."""
    import tensorflow as tf

    if dtype.is_integer:
        values = tf.math.rint(values)
        return tf.saturate_cast(values, dtype) if may_overshoot else tf.cast(values, dtype)
    return tf.cast(values, dtype)
