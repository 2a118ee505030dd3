"""Estimates how many bytes a record has. Where the plan lacks a shape, the headers of some files tell it."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Iterable
from typing import TYPE_CHECKING

from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.core.fields import Field
from pipeline_cli.steps.base import Node
from pipeline_cli.steps.decode import Decode, file_headers
from pipeline_cli.steps.flow import Flow

if TYPE_CHECKING:
    from pipeline_cli.modalities.image.codecs.pillow import Header

# How many files of a field stand for all.
_SAMPLED = 32


def sized_decodes(plan: Plan) -> list[tuple[Node, Decode]]:
    """The `decode` steps whose format tells the size of a value from its file's header."""
    nodes = (*plan.stored, *plan.nodes)
    return [(node, node.step) for node in nodes if isinstance(node.step, Decode) and node.step.file_format.has_headers]


def image_decodes(plan: Plan) -> list[tuple[Node, Decode]]:
    nodes = (*plan.stored, *plan.nodes)
    return [(node, node.step) for node in nodes if isinstance(node.step, Decode) and node.step.file_format.has_headers]


@functools.lru_cache(maxsize=8)
def image_headers(node: Node, most: int | None) -> dict[int, Header]:
    """By position, for the readable ones among the images that a decode is given."""
    from pipeline_cli.modalities.image.codecs.pillow import read_header

    assert isinstance(node.step, Decode)
    headers = {}
    for position, source in node.step.inputs_to_read(node.before, node.before.fit_rows, most):
        with contextlib.suppress(ValueError):
            headers[position] = read_header(source)
    return headers


def sampled_headers(node: Node) -> list[Header]:
    return list(image_headers(node, _SAMPLED).values())


def record_bytes(plan: Plan, flow: Flow, names: Iterable[str] | None = None) -> int:
    """Of the named fields, or of all. A plan that is not whole yet may name fields that no step is known to make."""
    fields = flow.schema.fields
    names = fields if names is None else fields.keys() & names
    return sum(_field_bytes(plan, name, fields[name]) for name in names)


def _field_bytes(plan: Plan, name: str, field: Field) -> int:
    if field.is_static:
        return field.usual_bytes
    for node, step in reversed(sized_decodes(plan)):
        if step.output == name and (headers := file_headers(node).values()):
            return field.nbytes * sum(math.prod(header.size) for header in headers) // len(headers)
    return field.usual_bytes
