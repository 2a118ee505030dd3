"""Finds the value that each scored record has in some field, as the data has it and not as the model is given it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.core.diagnostics import refusal
from pipeline_cli.core.fields import Field, Schema, label_text
from pipeline_cli.core.kinds import BYTES
from pipeline_cli.core.wording import alternatives
from pipeline_cli.engine.engine import Engine
from pipeline_cli.io.tables.columns import to_label
from pipeline_cli.io.tables.dates.zones import date_text
from pipeline_cli.io.tables.table import Table
from pipeline_cli.io.tables.tensors import parse
from pipeline_cli.steps.base import Node
from pipeline_cli.steps.blocks import KEY, POSITION_MASK, elements
from pipeline_cli.steps.expanding.base import changed_fields


@dataclass(frozen=True)
class FieldValues:
    """One field's values for the records of a plan. `take` gives them by the positions that scored batches have."""

    name: str
    field: Field
    take: Callable[[np.ndarray], np.ndarray]

    @classmethod
    def of(cls, engine: Engine, plan: Plan, name: str, source: Table | None = None) -> FieldValues:
        """A field of the source, or one that a step makes. Raises PipeError.

        `source` has the rows of the plan's table, with fields that this lacks or spells in another way.
        """
        if nodes := making_nodes(plan, name):
            return cls._made_by(engine, plan, name, nodes)
        table = source if source and name in source.fields else plan.table
        if name not in table.fields:
            known = {**table.fields, **{it: None for node in plan.nodes for it in node.written()}}
            raise refusal("unknown-field", f"there is no field '{name}'", hint=alternatives(name, known, "there are"))
        if name not in table.columns or table.fields[name].kind == BYTES:
            raise refusal("invalid-value", f"'{name}' holds whole files or arrays, and no value to show")
        column = table.columns[name]
        return cls(name, table.fields[name], lambda positions: column.take(plan.table.source_positions(positions)))

    @classmethod
    def _made_by(cls, engine: Engine, plan: Plan, name: str, nodes: tuple[Node, ...]) -> FieldValues:
        flow = nodes[-1].after
        field = flow.schema.fields[name]
        if field.shape != ():
            raise refusal("invalid-value", f"a step makes '{name}' as {field}, which is no single value to show")
        take = flow.index[name]().take if name in flow.index else _by_running(engine, plan, name, nodes)

        def of_parents(positions: np.ndarray) -> np.ndarray:
            for expansion in reversed(plan.result.expansions[len(flow.expansions) :]):
                positions = expansion.parent_or_own(positions)
            return take(positions)

        return cls(name, field, of_parents)

    def text(self, value: Any) -> str:
        """One of the values, spelt as in the data. It is empty for a gap."""
        field = self.field
        if field.shape != ():
            return str(list(map(to_label, np.ravel(value if field.is_static else parse(value)))))
        label = to_label(value)
        # NaN is not equal to itself.
        if label != label:
            return ""
        if field.zone:
            return date_text(int(label), field.zone)
        if field.classes is not None:
            # The field was encoded under another name, or in a part of a mix.
            return label_text(field.classes[int(label)], field) if 0 <= int(label) < len(field.classes) else ""
        return label_text(label, field)


def making_nodes(plan: Plan, name: str) -> tuple[Node, ...]:
    """The plan's nodes up to the last that sets the field before it is filled, scaled or encoded.

    There are none for a field of the source, unless a step such as `explode` gives each part a value of its own. That
    value is then the data's, and later steps that change it do not count.
    """
    is_made, end = not _is_of_source(plan, name), 0
    for number, node in enumerate(plan.nodes, 1):
        if name in node.step.fields_for("fill", "scale", "categories", "tags"):
            break
        # A mix's first node stands for its parts' steps, which `_is_of_source` has looked at.
        if name in changed_fields(node) and node.traits.kind == "expand" and not (plan.parts and number == 1):
            is_made, end = False, number
        elif is_made and name in node.written():
            end = number
    return plan.nodes[:end]


def _is_of_source(plan: Plan, name: str) -> bool:
    return name in plan.source.schema.fields and not any(making_nodes(part, name) for part in plan.parts.values())


def _by_running(engine: Engine, plan: Plan, name: str, nodes: tuple[Node, ...]) -> Callable[[np.ndarray], np.ndarray]:
    """For what only a function can tell. The pass does no work for other fields."""
    flow = nodes[-1].after
    result = replace(flow.thinned(), schema=Schema({name: flow.schema.fields[name]}))
    once = tuple(node for node in nodes if node.traits.kind not in ("repeat", "cache"))
    values = np.resize(flow.schema.fields[name].placeholder(), flow.length or 0)
    blocks = engine.program(replace(plan, nodes=once, result=result).locally()).blocks()
    for block in elements(blocks) if flow.batch else blocks:
        values[block[KEY] & POSITION_MASK] = block[name]
    return values.__getitem__
