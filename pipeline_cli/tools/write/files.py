"""Decides which of the files that records name go into the shards, and under which fields.

A file's bytes take the name of the field that `decode` makes of them, so `image` holds a JPEG until it is decoded in
place. The records after that step then have the fields that they had before.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pipeline_cli.compiler.passes.store_prefix import opened_fields
from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.compiler.plan.planner import Planner
from pipeline_cli.core.diagnostics import raise_errors
from pipeline_cli.core.fields import Field
from pipeline_cli.core.kinds import BYTES, PATH
from pipeline_cli.sources.shards.index import FileName
from pipeline_cli.steps.base import Node
from pipeline_cli.steps.decode import Decode
from pipeline_cli.steps.duplicates.dedupe import Dedupe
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
    """What becomes of the files of a spec, or of one part of a mix."""

    # The fields of the shards.
    fields: Mapping[str, Field]
    # By the field that holds their bytes.
    files: Mapping[str, NamedFiles]
    # By their ids, the steps that now read those bytes, each with the options that say so.
    new_options: Mapping[str, Mapping[str, Any]]
    # The fields of bytes that no step reads.
    unread: Sequence[str]
    # The fields whose files a remaining step will still open where they lie.
    outside: Sequence[str]


def embed_files(
    planner: Planner, steps: Mapping[str, DividedSteps], fields: Mapping[str, Mapping[str, Field]]
) -> dict[str, Embedding]:
    """All are by part. `fields` are those of the records after the steps that are done."""
    plans = [planner.plan(split) for split in planner.rows]
    raise_errors(planner.errors)
    remaining = {part: [_remaining_nodes(plan, part, steps[part]) for plan in plans] for part in steps}
    decodes = {part: _decodes(remaining[part], fields[part]) for part in steps}
    # A step after a mix reads all parts in one way, so its files go in for all of them or for none.
    for listed in planner.steps if planner.parts else ():
        others = {part: _without(own, listed.id) for part, own in decodes.items()}
        if any(len(others[part]) == len(decodes[part]) for part in decodes):
            decodes = others
    embeddings = {}
    for part, own in decodes.items():
        nodes = (node for plan in plans for node in (*plan.parts.get(part, plan).nodes, *plan.nodes))
        embeddings[part] = _embedding(own, remaining[part], fields[part], any(map(opened_fields, nodes)))
    # The parts of a mix must agree on whether a field is still a path.
    outside = {name for embedding in embeddings.values() for name in embedding.outside}
    return {part: replace(it, fields=_with_file_names(it.fields, outside)) for part, it in embeddings.items()}


def _remaining_nodes(plan: Plan, part: str, steps: DividedSteps) -> list[Node]:
    numbers = {listed.number for listed in steps.remaining}
    own = [node for node in plan.parts.get(part, plan).nodes if node.number in numbers]
    # The first node of a mix stands for its parts.
    return [*own, *plan.nodes[1:]] if plan.parts else own


def _decodes(remaining: Sequence[Sequence[Node]], fields: Mapping[str, Field]) -> dict[str, list[Node]]:
    """For each field that can hold files, the node that decodes them in each split."""
    found = {}
    for output in dict.fromkeys(it.step.output for own in remaining for it in own if isinstance(it.step, Decode)):
        nodes = [node for own in remaining if (node := _first_decode(own, output, fields))]
        if len(nodes) == len(remaining) and len(set(map(_files_of, nodes))) == 1:
            found[output] = nodes
    return found


def _without(decodes: Mapping[str, list[Node]], step_id: str) -> dict[str, list[Node]]:
    return {output: nodes for output, nodes in decodes.items() if all(node.id != step_id for node in nodes)}


def _files_of(decode: Node) -> NamedFiles:
    return NamedFiles(str(decode.traits.opens), decode.traits.opens_from)


def _embedding(
    decodes: Mapping[str, list[Node]], remaining: Sequence[Sequence[Node]], fields: Mapping[str, Field], is_opened: bool
) -> Embedding:
    """`is_opened` says whether any step opens a file, also one that is done."""
    files = {output: _files_of(nodes[0]) for output, nodes in decodes.items()}
    holders = {named.field: output for output, named in files.items()}
    options: dict[str, dict[str, Any]] = {}
    outside: list[str] = []
    for split, nodes in enumerate(remaining):
        # The fields whose bytes are yet to be decoded, by the id of the step that does so.
        waiting = {own[split].id: output for output, own in decodes.items()}
        for node in nodes:
            if output := waiting.pop(node.id, None):
                options[node.id] = {"field": output, "into": output, "root": None}
            elif isinstance(node.step, Select):
                if passing := [name for name in waiting.values() if name not in node.step.fields]:
                    options[node.id] = {"fields": [*node.step.fields, *passing]}
            elif isinstance(node.step, Dedupe):
                # It compares the content of files, which their names would not tell.
                outside += [name for name in node.step.path_fields(node.before) if name not in holders]
                if files:
                    options[node.id] = {"fields": [holders.get(it, it) for it in node.step.compared(node.before)]}
            else:
                # A function that is given every field is not taken to open the files that a `decode` reads.
                outside += [it for it in opened_fields(node) if node.traits.reads is not None or it not in holders]
    unread = {} if is_opened or outside else _unread_files(fields)
    contents = {name: Field("string", kind=BYTES) for name in (*files, *unread)}
    return Embedding({**fields, **contents}, files | unread, options, list(unread), list(dict.fromkeys(outside)))


def _with_file_names(fields: Mapping[str, Field], outside: Collection[str]) -> dict[str, Field]:
    return {
        name: replace(field, kind=FileName()) if field.kind == PATH and name not in outside else field
        for name, field in fields.items()
    }


def _first_decode(nodes: Sequence[Node], output: str, fields: Mapping[str, Field]) -> Node | None:
    """The step that decodes files into `output`, if their bytes can wait under that name from the start."""
    for place, node in enumerate(nodes):
        if isinstance(node.step, Decode) and node.step.output == output:
            source = node.traits.opens
            if source not in fields or (output in fields and output != source):
                return None
            # Once the bytes are decoded, a `dedupe` can no longer compare them.
            if any(isinstance(it.step, Dedupe) and source in it.step.path_fields(it.before) for it in nodes[place:]):
                return None
            return node if all(_leaves_alone(it, str(source), output) for it in nodes[:place]) else None
    return None


def _leaves_alone(node: Node, source: str, output: str) -> bool:
    traits = node.traits
    if traits.writes is None:
        return False
    sees_bytes = source == output and (traits.reads is None or source in traits.reads)
    return not sees_bytes and {source, output}.isdisjoint(traits.writes | traits.removes)


def _unread_files(fields: Mapping[str, Field]) -> dict[str, NamedFiles]:
    """Where no step opens a file, the files are still what the shards are for."""
    paths = [name for name, field in fields.items() if field.kind == PATH and not field.shape]
    return {f"{name}_bytes": NamedFiles(name, None) for name in paths if f"{name}_bytes" not in fields}
