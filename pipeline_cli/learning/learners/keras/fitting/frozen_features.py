"""A frozen network as one more step of the plan, so that the store keeps its features as it keeps any other result."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Mapping, Sequence

import keras
import numpy as np
import tensorflow as tf
from pydantic import PrivateAttr

from pipeline_cli.compiler.plan.liveness import touches
from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.compiler.plan.planner import Planner
from pipeline_cli.compiler.plan.sequence import ListedStep
from pipeline_cli.core.fields import Field
from pipeline_cli.core.frameworks import Tensor
from pipeline_cli.learning.supervision.supervision import Supervision
from pipeline_cli.steps.base import Node, Scope, Step, Traits, map_traits
from pipeline_cli.steps.decode import DecodeRegion
from pipeline_cli.steps.flow import Flow
from pipeline_cli.steps.kernels import BlockKernel

_WIDTH_STEP, _TOKENS_AT_ONCE = 4, 2**11


class Encode(Step):
    """Puts a network's features in the place of an image or a text."""

    name = "pretrained"

    field: str
    width: int
    # Of the network's weights.
    digest: str
    _encode: Callable[[Tensor], Tensor] = PrivateAttr()

    @classmethod
    def of(cls, field: str, encoder: keras.Model, digest: str) -> Encode:
        step = cls(field=field, width=encoder.output.shape[1], digest=digest)
        shape = encoder.input.shape
        # Only an image's channels are fixed.
        sizes = [None if axis < 3 else size for axis, size in enumerate(shape)]
        signature = [tf.TensorSpec(sizes, encoder.input.dtype)]
        step._encode = tf.function(
            lambda given: tf.cast(encoder(given, training=False), tf.float32), signature, autograph=False
        )
        return step

    def infer(self, flow: Flow, scope: Scope) -> Flow:
        return flow.writing({self.field: Field("float32", (self.width,))})

    def traits(self, flow: Flow, scope: Scope) -> Traits:
        return map_traits([self.field], [self.field], takes="batch", costly=True, may_reshape=True, persists=True)

    def kernel(self, node: Node, seed: int) -> BlockKernel:
        field = node.before.schema.fields[self.field]
        encode = functools.partial(self._of_texts, field.blank) if field.kind == "tokens" else self._encode
        return BlockKernel(lambda block, _: {self.field: np.asarray(encode(block[self.field]))})

    def _of_texts(self, padding: float, tokens: np.ndarray) -> np.ndarray:
        """A text's own length decides how much padding it keeps, so its neighbours do not change its features."""
        lengths = ((tokens != padding) * np.arange(1, tokens.shape[1] + 1)).max(1, initial=1)
        widths, vectors = -(-lengths // _WIDTH_STEP) * _WIDTH_STEP, np.empty((len(tokens), self.width), np.float32)
        for width in np.unique(widths).tolist():
            rows = np.flatnonzero(widths == width)
            for part in np.array_split(rows, -(-len(rows) * width // _TOKENS_AT_ONCE)):
                vectors[part] = self._encode(tokens[part, :width])
        return vectors


def steps_with_features(
    planner: Planner, supervision: Supervision, encoders: Mapping[str, keras.Model], digest: str
) -> dict[str, list[ListedStep]]:
    """For the splits whose inputs are the same in every epoch, the spec's steps with the encoders among them."""
    found: dict[str, list[ListedStep]] = {}
    steps = supervision.with_early_steps(planner, planner.steps)
    held_out = [split for split in planner.rows if split != "train"]
    for choice, splits in (("train", ["train"]), ("eval", held_out)):
        places = [_place(planner.plan(split, steps), steps, encoders) for split in splits]
        if places and None not in places and not planner.spec.document.runtime.service:
            place = max(it or 0 for it in places)
            added = [
                ListedStep(
                    Encode.of(name, encoder, digest).model_copy(update={"splits": [choice]}), f"train:encode#{n}"
                )
                for n, (name, encoder) in enumerate(encoders.items())
            ]
            found |= {split: [*steps[:place], *added, *steps[place:]] for split in splits}
    return found


def _place(plan: Plan, steps: Sequence[ListedStep], fields: Collection[str]) -> int | None:
    """After the last step that has to do with the fields. None if that is a step on batches, or one is random."""
    places = {listed.id: place for place, listed in enumerate(steps)}
    touching = [node for node in plan.nodes if touches(node, fields) and node.id in places]
    if any(node.traits.random or node.after.batch for node in touching):
        return None
    # A fast decode stands for the next step too.
    return max((places[node.id] + 1 + isinstance(node.step, DecodeRegion) for node in touching), default=0)
