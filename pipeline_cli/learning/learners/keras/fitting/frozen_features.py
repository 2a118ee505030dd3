"""A frozen network as one more step of the plan, so that the store keeps its features as it keeps any other result."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np
from pydantic import PrivateAttr

from pipeline_cli.compiler.plan.liveness import touches
from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.compiler.plan.planner import Planner
from pipeline_cli.compiler.plan.sequence import ListedStep
from pipeline_cli.core.fields import Field
from pipeline_cli.learning.learners.keras.models.pretrained import Encoder
from pipeline_cli.learning.supervision.supervision import Supervision
from pipeline_cli.steps.base import Node, Scope, Step, Traits, map_traits
from pipeline_cli.steps.flow import Flow
from pipeline_cli.steps.kernels import BlockKernel


class Encode(Step):
    """Puts the vector that a frozen network makes of a feature in the place of that feature."""

    name = "pretrained"

    field: str
    width: int
    # A hash of the network's weights, which goes into the store's key.
    digest: str
    _encode: Callable[[np.ndarray], np.ndarray] = PrivateAttr()

    @classmethod
    def of(cls, field: str, encoder: Encoder, digest: str) -> Encode:
        step = cls(field=field, width=encoder.width, digest=digest)
        step._encode = encoder.encode
        return step

    def infer(self, flow: Flow, scope: Scope) -> Flow:
        return flow.writing({self.field: Field("float32", (self.width,))})

    def traits(self, flow: Flow, scope: Scope) -> Traits:
        return map_traits([self.field], [self.field], takes="batch", costly=True, may_reshape=True, persists=True)

    def kernel(self, node: Node, seed: int) -> BlockKernel:
        return BlockKernel(lambda block, _: {self.field: self._encode(block[self.field])})


def steps_with_features(
    planner: Planner, supervision: Supervision, encoders: Mapping[str, Encoder], digest: str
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
    place = max((places[node.id] + 1 for node in touching), default=0)
    # A step that applies and yet has no node was merged into the one before it.
    merged = {listed.id for listed in steps if listed.step.applies_to(plan.split)} - {node.id for node in plan.nodes}
    while touching and place < len(steps) and steps[place].id in merged:
        place += 1
    return place
