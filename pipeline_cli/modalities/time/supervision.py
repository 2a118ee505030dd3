"""Makes a forecast of a target that follows a window: it gets `mase`, and is learnt in each window's own units."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.learning.supervision.parts import SupervisionPart
from pipeline_cli.learning.tasks.base import Task
from pipeline_cli.learning.tasks.regression import Regression
from pipeline_cli.modalities.time.drafting.columns import unused_name
from pipeline_cli.modalities.time.steps.naive_error import NaiveError
from pipeline_cli.modalities.time.steps.scale_window import ScaleWindow
from pipeline_cli.modalities.time.steps.window import Window, is_amount, season_of
from pipeline_cli.steps.base import Node, Step


class ForecastSupervision(SupervisionPart):
    """A spec whose own steps change the window or what follows it, as `normalize` does, has chosen its own units."""

    def adapted(self, plan: Plan, task: Task, features: Collection[str]) -> tuple[Task, Sequence[Step]]:
        nodes, past = plan.nodes, task.field.removesuffix("_next")
        places = [n for n, it in enumerate(nodes) if isinstance(it.step, Window) and task.field in it.step.futures]
        if not places or type(task) is not Regression:
            return task, ()
        node, *later = nodes[places[-1] :]
        if not is_amount(node.before.schema.fields[past]) or any(_changes(it, task.field) for it in later):
            return task, ()
        fields = plan.result.schema.fields
        error, level, scale = (unused_name(f"{past}_{it}", fields) for it in ("naive_error", "level", "scale"))
        task, steps = task.with_target(naive_error=error), list[Step]([NaiveError(field=past, output=error)])
        # One value has no spread.
        is_window = past in features and fields[past].over_rows and fields[past].sizes[0] > 1
        if not is_window or any(_changes(it, past) for it in later if it.step.purpose != "fill"):
            return task, steps
        scaling = ScaleWindow(field=past, level=level, scale=scale, season=season_of(node.before))
        return task.with_target(level=level, scale=scale, window=past, season=scaling.season), [*steps, scaling]


def _changes(node: Node, name: str) -> bool:
    return node.traits.kind == "expand" or node.traits.writes is None or name in node.traits.writes


SUPERVISION = (ForecastSupervision(),)
