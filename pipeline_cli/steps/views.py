"""The step that gives several augmented copies of each record's data, as contrastive learning needs.

It has no kernel: `compiler/plan/views.py` puts its inner steps into the plan, once for each view.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Self

from pydantic import model_validator

from pipeline_cli.core.edits import KeyPath
from pipeline_cli.core.options import Options, invalid, option
from pipeline_cli.steps.base import Node, Step
from pipeline_cli.steps.blocks import Record
from pipeline_cli.steps.kernels import RecordKernel
from pipeline_cli.steps.parsing import AnyStep

_MOST_VIEWS = 64  # each is planned by itself; DINO, which uses the most, has 12


class ViewGroup(Options):
    """Views that go through the same steps."""

    count: int = option("How many views.", 1, ge=1, le=_MOST_VIEWS)
    transforms: list[AnyStep] = option("The steps that make each of them.", min_length=1)


class Views(Step):
    """Runs steps several times, each with draws of its own. `image` becomes `image_0`, `image_1` and so on.

    Every field that the inner steps set is replaced by numbered ones, whether it is an image, a sound or anything else.
    An image's masks and boxes become `mask_0`, `boxes_0` and `classes_0`, and follow their own view in later steps.
    Steps before `views` run once for a record, and their result can be stored.

    For views that differ, give a list of groups. The numbering continues from one group to the next:

    ```yaml
    source: {type: image_folder, path: ../sample_data/shapes}
    transforms:
      - decode
      - views:
          - {count: 2, transforms: [random_resized_crop: {size: 24, scale: [0.4, 1]}]}
          - {count: 6, transforms: [random_resized_crop: {size: 12, scale: [0.05, 0.4]}]}
    ```

    Held-out splits get the same fields and shapes, with no draws: there `random_crop` acts as `center_crop`, and
    `random_resized_crop` as a `resize` with `fit: crop`. Inner steps with `splits: [eval]` replace that default. For a
    contrastive loss on validation, give the random steps `splits: [train, validation]`, and `ignore` the warning
    `random-in-eval`.

    An inner step may only set fields from the record's own, so `filter`, `drop`, `batch`, `mosaic` and the like go
    before or after `views`.
    """

    name = "views"
    main = "groups"

    count: int = option("How many views.", 2, ge=1, le=_MOST_VIEWS)
    transforms: list[AnyStep] = option("The steps that make each view.", [])
    groups: list[ViewGroup] = option("For views that differ, a list of `count` and `transforms` instead.", [])

    @model_validator(mode="before")
    @classmethod
    def _is_no_bare_count_or_steps(cls, value: Any) -> Any:
        """A bare value stands for `groups`, whose errors would not show the form that was meant."""
        given = value.get("groups", []) if isinstance(value, dict) else []
        if type(given) is int:
            hint = f"Write `views: {{count: {given}, transforms: [random_resized_crop: 96, random_flip]}}`."
            raise invalid("`views` needs the steps that make each view, and not only a count", hint, at=("groups",))
        if given and all(map(_names_a_step, given if isinstance(given, list) else [given])):
            hint = "Write `views: {count: 2, transforms: [...]}`, with these steps as the list."
            raise invalid("the steps of `views` go under `transforms`", hint, at=("groups",))
        return value

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if bool(self.transforms) == bool(self.groups):
            hint = "For example, {count: 2, transforms: [random_resized_crop: 96, random_flip]}."
            raise invalid("`views` needs either `transforms` or `groups`", hint, code="missing-key")
        # A run's saved spec spells the default out.
        if self.groups and self.count != Views.model_fields["count"].default:
            raise invalid("each group has a `count` of its own", at=("count",))
        if len(self.steps_of_views()) > _MOST_VIEWS:
            raise invalid(f"there may be at most {_MOST_VIEWS} views", code="limit-exceeded", at=("groups",))
        if self.chance is not None:
            raise invalid("every record needs all of its views", "Give `chance` to the steps in them.", at=("chance",))
        for keys, step in self.inner_steps.items():
            if step.selects_records or step.effect or step.mixes_records or step.inner_steps:
                raise invalid(*unfit_for_views(step), code="invalid-order", at=(*keys, step.name))
        return self

    def steps_of_views(self) -> list[dict[KeyPath, Step]]:
        """For each view, its steps by their keys."""
        groups: dict[KeyPath, ViewGroup | Views] = {("groups", n): it for n, it in enumerate(self.groups)} or {(): self}
        return [
            {(*keys, "transforms", number): step for number, step in enumerate(group.transforms)}
            for keys, group in groups.items()
            for _ in range(group.count)
        ]

    @property
    def inner_steps(self) -> Mapping[KeyPath, Step]:
        return {keys: step for steps in self.steps_of_views() for keys, step in steps.items()}

    def for_pretrained_network(self) -> Self:
        def changed(steps: list[Step]) -> dict[str, list[Step]]:
            return {"transforms": [step.for_pretrained_network() for step in steps]}

        groups = [it.model_copy(update=changed(it.transforms)) for it in self.groups]
        return self.model_copy(update={**changed(self.transforms), "groups": groups})

    def adds(self) -> None:
        return None

    @property
    def adds_follower(self) -> bool:
        return any(step.adds_follower for step in self.inner_steps.values())

    def __str__(self) -> str:
        groups: Sequence[ViewGroup | Views] = self.groups or [self]
        return "views " + ", ".join(f"{it.count} x [{', '.join(map(str, it.transforms))}]" for it in groups)


def _names_a_step(value: Any) -> bool:
    return isinstance(value, str) or (isinstance(value, dict) and value.keys().isdisjoint(ViewGroup.model_fields))


def unfit_for_views(step: Step) -> tuple[str, str]:
    """The message and the hint for a step that does more than set fields from the record's own."""
    return f"'{step.name}' cannot be done for each view by itself", "Put it before or after `views`."


class CopyFields(Step):
    """Gives fields further names, between one view's steps and the next's. No array is copied for it."""

    name = "views"

    # The field that each is set from.
    sources: dict[str, str]

    def kernel(self, node: Node, seed: int) -> RecordKernel:
        sources = self.sources

        def run(number: int, record: Record, _: Record) -> None:
            record.update({name: record[source] for name, source in sources.items()})

        return RecordKernel(lambda keys: run)

    def lineage(self, node: Node) -> dict[str, frozenset[str]]:
        return {name: frozenset([source]) for name, source in self.sources.items()}

    def __str__(self) -> str:
        return "views: " + ", ".join(f"{name} = {source}" for name, source in self.sources.items())
