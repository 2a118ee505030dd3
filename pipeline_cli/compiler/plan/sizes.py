"""Estimates how many bytes a record has. Where the plan lacks a shape, the headers of some files tell it."""

from __future__ import annotations

import math
from collections.abc import Iterable

from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.core.fields import Field
from pipeline_cli.io.tables.columns import Text
from pipeline_cli.steps.base import Node
from pipeline_cli.steps.decode import Decode, file_headers
from pipeline_cli.steps.flow import Flow

_ROWS_SAMPLED = 1024


def sized_decodes(plan: Plan) -> list[tuple[Node, Decode]]:
    """The `decode` steps whose format tells the size of a value from its file's header."""
    nodes = (*plan.stored, *plan.nodes)
    return [(node, node.step) for node in nodes if isinstance(node.step, Decode) and node.step.file_format.has_headers]


def record_bytes(plan: Plan, flow: Flow, names: Iterable[str] | None = None) -> int:
    """The size of one record's named fields, or of all. Names that an unfinished plan lacks count for nothing."""
    fields = flow.schema.fields
    names = fields if names is None else fields.keys() & names
    return sum(_field_bytes(plan, name, fields[name]) for name in names)


def text_bytes_read(plan: Plan) -> int:
    """What a record's texts and lists in the source's table really take, on average. Their types do not tell."""
    rows, total = plan.rows[:: len(plan.rows) // _ROWS_SAMPLED + 1], 0
    for name in plan.fields_read if len(rows) else ():
        if isinstance(column := plan.table.columns[name], Text):
            codes = column.codes[rows]
            total += int((column.ends[codes] - column.starts[codes]).sum()) // len(rows)
    return total


def _field_bytes(plan: Plan, name: str, field: Field) -> int:
    if field.is_static:
        return field.usual_bytes
    for node, step in reversed(sized_decodes(plan)):
        if step.output == name and (headers := file_headers(node).values()):
            return field.nbytes * sum(math.prod(header.size) for header in headers) // len(headers)
    return max([field.usual_bytes, *(record_bytes(part, part.result, [name]) for part in plan.parts.values())])
