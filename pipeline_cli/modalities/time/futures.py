"""Finds the windows among a spec's steps."""

from __future__ import annotations

from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.learning.supervision.futures import future_fields  # noqa: F401
from pipeline_cli.modalities.time.steps.window import Window
from pipeline_cli.steps.base import Node


def last_window(plan: Plan) -> tuple[Node, Node] | None:
    """The node that chooses the rows, and the window's own."""
    places = [place for place, node in enumerate(plan.nodes) if isinstance(node.step, Window)]
    return (plan.nodes[places[-1] - 1], plan.nodes[places[-1]]) if places else None
