"""Fields that hold what follows a window. They may be targets, and never features."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.compiler.plan.sequence import ListedStep
from pipeline_cli.modalities.time.steps.window import BaselineWindow, Window
from pipeline_cli.steps.base import FieldsStep, Node
from pipeline_cli.steps.computed.map import Map
from pipeline_cli.steps.fields.columns import Cast, Rename


def future_fields(plan: Plan) -> set[str]:
    futures: set[str] = set()
    for node in plan.nodes:
        if isinstance(node.step, Rename):
            futures = {node.step.fields.get(name, name) for name in futures}
        if futures:
            for name, reads in _sources(node):
                futures = futures | {name} if futures & reads else futures - {name}
        if isinstance(node.step, Window):
            futures |= {*node.step.futures}
    return futures


def _sources(node: Node) -> Iterator[tuple[str, frozenset[str]]]:
    """Each field that it makes from others. What a function does with its inputs cannot be told."""
    if isinstance(node.step, Map):
        yield from node.step.expression_inputs(node.before).items()
    elif not isinstance(node.step, FieldsStep | Cast | Rename | Window) and len(node.traits.reads or ()) == 1:
        yield from ((name, node.traits.reads or frozenset()) for name in node.written())


def unchanging(steps: list[ListedStep]) -> list[ListedStep]:
    """The steps, with each window's last values in the place of its next ones."""
    return [
        replace(listed, step=BaselineWindow(**listed.step.model_dump())) if isinstance(listed.step, Window) else listed
        for listed in steps
    ]


def last_window(plan: Plan) -> tuple[Node, Node] | None:
    """The node that chooses the rows, and the window's own."""
    places = [place for place, node in enumerate(plan.nodes) if isinstance(node.step, Window)]
    return (plan.nodes[places[-1] - 1], plan.nodes[places[-1]]) if places else None
