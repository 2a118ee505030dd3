"""A frozen network as one more step of the plan, so that the store keeps its features as it keeps any other result."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import keras
import tensorflow as tf
from pydantic import PrivateAttr

from pipeline_cli.frameworks import Tensor
from pipeline_cli.plan.plan import Plan
from pipeline_cli.plan.planner import Planner
from pipeline_cli.plan.sequence import Listed
from pipeline_cli.schema import Field
from pipeline_cli.transforms.base import Node, Scope, Step, Traits, map_traits
from pipeline_cli.transforms.flow import Flow
from pipeline_cli.transforms.kernels import BlockKernel


class Encode(Step):
    """Puts a network's features in the place of an image."""

    name = "pretrained"

    field: str
    width: int
    # Of the network's weights.
    digest: str
    _encode: Callable[[Tensor], Tensor] = PrivateAttr()

    @classmethod
    def of(cls, field: str, encoder: keras.Model, digest: str) -> Encode:
        step = cls(field=field, width=encoder.output.shape[1], digest=digest)
        signature = [tf.TensorSpec([None, None, None, *encoder.input.shape[3:]], encoder.input.dtype)]
        step._encode = tf.function(
            lambda images: tf.cast(encoder(images, training=False), tf.float32), signature, autograph=False
        )
        return step

    def infer(self, flow: Flow, scope: Scope) -> Flow:
        return flow.writing({self.field: Field("float32", (self.width,))})

    def traits(self, flow: Flow, scope: Scope) -> Traits:
        return map_traits([self.field], [self.field], takes="batch", costly=True, persists=True)

    def kernel(self, node: Node, seed: int) -> BlockKernel:
        return BlockKernel(lambda block, _: {self.field: self._encode(block[self.field]).numpy()})


def steps_with_features(planner: Planner, encoders: Mapping[str, keras.Model], digest: str) -> dict[str, list[Listed]]:
    """For the splits whose images are the same in every epoch, the spec's steps with the encoders among them."""
    found: dict[str, list[Listed]] = {}
    for splits, choice in ((["train"], "train"), ([it for it in planner.rows if it != "train"], "eval")):
        places = [_place(planner.plan(split), encoders) for split in splits]
        if places and None not in places and not planner.spec.document.runtime.service:
            place, steps = max(it or 0 for it in places), planner.steps
            added = [
                Listed(Encode.of(name, encoder, digest).model_copy(update={"splits": [choice]}), f"train:encode#{n}")
                for n, (name, encoder) in enumerate(encoders.items())
            ]
            found |= {split: [*steps[:place], *added, *steps[place:]] for split in splits}
    return found


def _place(plan: Plan, images: Mapping[str, object]) -> int | None:
    """After the last step that has to do with the images. None if that is a step on batches, or one is random."""
    touching = [node for node in plan.nodes if _touches(node, images)]
    if any(node.traits.random or node.after.batch for node in touching):
        return None
    # A fast decode stands for the next step too.
    return max(
        (node.number + 1 + hasattr(node.step, "window") for node in touching if node.number is not None), default=0
    )


def _touches(node: Node, images: Mapping[str, object]) -> bool:
    reads, writes = node.traits.reads, node.traits.writes
    return reads is None or writes is None or not (reads | writes).isdisjoint(images)
