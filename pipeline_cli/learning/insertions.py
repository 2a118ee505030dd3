"""Encodes a target early, before a step that could not take it as it is. That happens alike in every split."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import replace

from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.compiler.plan.planner import Planner
from pipeline_cli.compiler.plan.sequence import ListedStep
from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.fields import UNKNOWN
from pipeline_cli.learning.tasks import task_for


def encode_targets(planner: Planner, plan: Plan, listed: ListedStep) -> Iterator[ListedStep]:
    """Class names cannot be mixed, and lists of tags cannot be stacked in the spec's own `batch`."""
    step, train = listed.step, planner.spec.document.train
    mixes = step.mixes_records and step.applies_to("train")
    stacks = step.effect == "batch" and not step.pads_every_field and listed.number is not None
    for number, (name, options) in enumerate(train.targets.items() if train else (), 1):
        field, step_id = plan.result.schema.fields.get(name, UNKNOWN), f"train:encoded#{number}"
        is_needed = field.dtype and (mixes or (stacks and not field.is_static))
        if is_needed and all(node.id != step_id for node in plan.nodes):
            # A target that is unfit is reported with the rest of `train`.
            with contextlib.suppress(SpecError):
                task = task_for(name, options, field)
                if encoding := task and replace(task, is_mixed=mixes).encoding(field):
                    yield ListedStep(encoding, step_id)


INSERTIONS = (encode_targets,)
