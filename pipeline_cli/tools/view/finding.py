"""Turns a class or an expression into a search of the records at some stop."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.fields import Field, Label, label_text
from pipeline_cli.engine.work import allocate_new
from pipeline_cli.io.tables.columns import factorize
from pipeline_cli.learning.supervision.classes import label_fields
from pipeline_cli.steps.base import Node, Scope
from pipeline_cli.steps.blocks import OK, Block
from pipeline_cli.steps.computed.filter import Filter
from pipeline_cli.steps.expressions.parse import field_term
from pipeline_cli.steps.kernels import RecordError
from pipeline_cli.tools.view.epochs import Search
from pipeline_cli.tools.view.stops import Stop

_MOST_CLASSES = 2000  # a list of more is no way to find one


@dataclass(frozen=True)
class Class:
    """A class, the expression that finds it at one stop, and how many of the epoch's records have it."""

    name: str
    expression: str
    count: int | None = None


def classes_at(stop: Stop, positions: np.ndarray | None) -> list[Class]:
    """They are counted among the `positions`, if those are known."""
    flow = stop.flow
    name = next((it for it in label_fields(stop.engine.planner) if it in flow.schema.fields), None)
    if name is None:
        return []
    field, term = flow.schema.fields[name], field_term(name)
    if name not in flow.index or field.shape:
        numbers = range(len(field.classes or ()))[:_MOST_CLASSES]
        return [Class(_name(n, field), f"{term}[{n}] > 0" if field.shape else f"{term} == {n}") for n in numbers]
    indices, values = factorize(flow.index[name](), flow.fit_rows if positions is None else positions)
    if len(values) > _MOST_CLASSES:
        return []
    counts = [None] * len(values) if positions is None else np.bincount(indices).tolist()
    return [Class(_name(it, field), f"{term} == {it!r}", count) for it, count in zip(values, counts, strict=True)]


def _name(value: Label, field: Field) -> str:
    names = field.classes or field.class_names or ()
    if isinstance(value, int) and 0 <= value < len(names):
        return label_text(names[value], field)
    return label_text(value, field) or "(none)"


def search_for(expressions: Sequence[str], stop: Stop) -> Search:
    """The records for which all hold, as `filter` would keep them. Raises SpecError, and so may its test."""
    flow, scope = stop.flow, Scope(stop.plan.split)
    steps = [Filter.model_construct(where=text) for text in expressions]
    with _blaming_the_expression():
        nodes = [Node(it, "find", None, scope, flow, flow, it.traits(flow, scope), it.keep(flow)) for it in steps]
    kept = [node.keep for node in nodes if node.keep is not None]
    if len(kept) == len(nodes):
        return Search(keep=np.logical_and.reduce(kept) if kept else None)
    kernels = [step.kernel(node, 0) for step, node in zip(steps, nodes, strict=True)]

    def test(block: Block) -> np.ndarray:
        with _blaming_the_expression():
            return np.logical_and.reduce([kernel.run(block, allocate_new)[OK] for kernel in kernels])

    return Search(test=test)


@contextlib.contextmanager
def _blaming_the_expression() -> Iterator[None]:
    try:
        yield
    except (RecordError, ValueError, IndexError, OverflowError) as error:
        raise SpecError("invalid-expression", f"it fails on a record: {error}") from None
