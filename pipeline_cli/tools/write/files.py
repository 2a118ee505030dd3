"""Decides which of the files that records name go into the shards, and under which fields.

A file's bytes take the name of the field that `decode` makes of them, so `image` holds a JPEG until it is decoded in
place. The records after that step then have the fields that they had before.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from pipeline_cli.compiler.passes.store_prefix import opened_fields
from pipeline_cli.compiler.plan.planner import Planner
from pipeline_cli.core.fields import Field
from pipeline_cli.core.kinds import BYTES, PATH
from pipeline_cli.sources.shards.index import FileName
from pipeline_cli.steps.base import Node
from pipeline_cli.steps.decode import Decode
from pipeline_cli.steps.fields.columns import Select
from pipeline_cli.tools.write.steps import DividedSteps


@dataclass(frozen=True)
class NamedFiles:
    """The files that one field names."""

    field: str
    # The folder that the names start from.
    root: str | None


@dataclass(frozen=True)
class Embedding:
    """What becomes of a spec's files."""

    # The fields of the shards.
    fields: Mapping[str, Field]
    # By the field that holds their bytes.
    files: Mapping[str, NamedFiles]
    # By its number in the spec, the field of bytes that a `decode` now reads.
    decoded: Mapping[int | None, str]
    # The fields of bytes that no step reads.
    unread: Sequence[str]
    # The fields whose files a remaining step will still open where they lie.
    outside: Sequence[str]


def embed_files(planner: Planner, steps: DividedSteps, fields: Mapping[str, Field]) -> Embedding:
    """`fields` are those of the records after the steps that are done."""
    numbers = {listed.number for listed in steps.remaining}
    plans = [planner.plan(split) for split in planner.rows]
    remaining = [[node for node in plan.nodes if node.number in numbers] for plan in plans]
    files: dict[str, NamedFiles] = {}
    decoded: dict[int | None, str] = {}
    for output in dict.fromkeys(it.step.output for it in steps.remaining if isinstance(it.step, Decode)):
        nodes = [_first_decode(own, output, fields) for own in remaining]
        named = {node and NamedFiles(str(node.traits.opens), node.traits.opens_from) for node in nodes}
        if len(named) == 1 and (only := named.pop()):
            files[output] = only
            decoded |= {node.number: output for node in nodes if node}
    embedded = {it.field for it in files.values()}
    # A function that is given every field is not taken to open the files that a `decode` reads.
    outside = dict.fromkeys(
        name
        for own in remaining
        for node in own
        for name in opened_fields(node)
        if node.number not in decoded and (node.traits.reads is not None or name not in embedded)
    )
    is_any_opened = any(opened_fields(node) for plan in plans for node in plan.nodes)
    unread = {} if is_any_opened else _unread_files(fields)
    kept = {
        name: replace(field, kind=FileName()) if field.kind == PATH and name not in outside else field
        for name, field in fields.items()
    }
    contents = {name: Field("string", kind=BYTES) for name in (*files, *unread)}
    return Embedding(kept | contents, files | unread, decoded, list(unread), list(outside))


def _first_decode(nodes: Sequence[Node], output: str, fields: Mapping[str, Field]) -> Node | None:
    """The step that decodes files into `output`, if their bytes can wait under that name from the start."""
    for place, node in enumerate(nodes):
        if isinstance(node.step, Decode) and node.step.output == output:
            source = node.traits.opens
            if source not in fields or (output in fields and output != source):
                return None
            return node if all(_leaves_alone(it, str(source), output) for it in nodes[:place]) else None
    return None


def _leaves_alone(node: Node, source: str, output: str) -> bool:
    traits = node.traits
    if traits.writes is None or isinstance(node.step, Select):
        return False
    sees_bytes = source == output and (traits.reads is None or source in traits.reads)
    return not sees_bytes and {source, output}.isdisjoint(traits.writes | traits.removes)


def _unread_files(fields: Mapping[str, Field]) -> dict[str, NamedFiles]:
    """Where no step opens a file, the files are still what the shards are for."""
    paths = [name for name, field in fields.items() if field.kind == PATH and not field.shape]
    return {f"{name}_bytes": NamedFiles(name, None) for name in paths if f"{name}_bytes" not in fields}
