"""Works out which fields an audit opens the files of, and says which files it cannot open."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace

from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.compiler.plan.planner import Planner
from pipeline_cli.core.diagnostics import Diagnostic, PipeError
from pipeline_cli.core.kinds import BYTES, PATH, VALUE
from pipeline_cli.core.wording import listing
from pipeline_cli.io.locations.access import statuses_of
from pipeline_cli.io.locations.addresses import is_remote, joined, parent
from pipeline_cli.io.tables.columns import is_missing
from pipeline_cli.io.tables.tensors import parse
from pipeline_cli.sources.finding.globbing import entries
from pipeline_cli.sources.mix import MixedTable
from pipeline_cli.steps.base import Node, Scope, all_steps
from pipeline_cli.steps.decode import Decode
from pipeline_cli.steps.flow import Flow
from pipeline_cli.steps.formats.base import format_of

NOT_CHECKED = "not-checked"
# How many of a column's values tell whether it names files, and where those are.
_VALUES_SAMPLED = 32
# So many folders beside a table are searched for those files.
_FOLDERS_TRIED = 32
# In bytes. Longer text is no path.
_LONGEST_PATH = 1024
# Besides those of the formats, the endings by which a column's values are taken for names of files.
_DATA_SUFFIXES = tuple(".npz .txt .json .xml .csv .pdf .dcm .nii .nii.gz .h5 .mat .pt .mp4 .avi .mov .mkv".split())


@dataclass(frozen=True)
class FileField:
    """One field's files in one split, and the step that finds them."""

    step: Decode
    flow: Flow
    # Whether the step is the spec's own. If not, each file is decoded as its name or its first bytes suggest.
    is_decoded: bool
    scope: Scope = field(default_factory=Scope)
    # Whether these are just the files that a run will give the step, so that a run may rely on what is found.
    is_exact: bool = False
    # For a part of a mix, where its records begin in the mix's table.
    first: int = 0


def not_checked(planner: Planner, message: str) -> Diagnostic:
    return Diagnostic(NOT_CHECKED, message, planner.spec.path, severity="warning")


def file_fields(planner: Planner) -> tuple[list[FileField], list[Diagnostic]]:
    """The fields to open, and what is left unchecked."""
    found: list[FileField | str] = []
    for split in planner.rows:
        found += _of_plan(planner, planner.plan(split))
    unchecked = [not_checked(planner, it) for it in dict.fromkeys(it for it in found if isinstance(it, str))]
    if functions := _functions(planner):
        message = f"an audit does not run {listing(functions)}, and cannot tell what your functions open or refuse"
        unchecked.append(replace(not_checked(planner, message), severity="note"))
    return [it for it in found if isinstance(it, FileField)], unchecked


def _of_plan(planner: Planner, plan: Plan, decoded_later: Collection[str] = ()) -> Iterator[FileField | str]:
    covered = set(decoded_later)
    for place, node in enumerate(plan.nodes):
        if isinstance(node.step, Decode):
            yield _decoded(node.step, node, plan.nodes[:place])
            covered |= _sources_of(node.step.field, plan.nodes[:place])
    if isinstance(table := plan.table, MixedTable):
        for name, part in plan.parts.items():
            for it in _of_plan(planner.parts[name], part, covered):
                yield it if isinstance(it, str) else replace(it, is_exact=False, first=table.firsts[name])
        return
    for name in table.fields:
        if name not in covered:
            yield from _undecoded(planner, plan, name)


def _functions(planner: Planner) -> list[str]:
    specs = [it.spec for it in (*planner.parts.values(), planner)]
    steps = [step for spec in specs for step in all_steps(spec.document.transforms).values()]
    return list(dict.fromkeys(step.user_function[0] for step in steps if step.user_function))


def _decoded(step: Decode, node: Node, earlier: Sequence[Node]) -> FileField | str:
    """The files of one of the spec's own steps, or why they cannot be opened."""
    if step.field in node.before.index:
        return FileField(step, node.before, True, node.scope, is_exact=True)
    # A function that declares no outputs might change any field, but seldom changes the path.
    for before in reversed(earlier):
        if step.field in (before.traits.writes or ()):
            break
        if step.field in before.before.index:
            flow = replace(before.before, fit_rows=node.before.fit_rows)
            sample = [source for _, source in step.inputs(flow, flow.fit_rows, _VALUES_SAMPLED)]
            if not sample or isinstance(sample[0], bytes) or _is_any_there(list(map(str, sample))):
                return FileField(step, flow, True, node.scope)
            break
    return f"the files of '{step.field}' were not opened, since only running the earlier steps tells which they are"


def _sources_of(name: str, earlier: Sequence[Node]) -> set[str]:
    """The source's fields that a field is made from, as far as the steps say."""
    names = {name}
    for node in reversed(earlier):
        if names & (node.traits.writes or set()):
            traits = node.narrowed(frozenset(names)).traits
            names = (names - (traits.writes or set())) | (names if traits.reads is None else traits.reads)
    return names


def _undecoded(planner: Planner, plan: Plan, name: str) -> Iterator[FileField | str]:
    """For a field of the source that no step decodes: its files if it has any, or why they cannot be opened."""
    field_spec, step = plan.table.fields[name], Decode(field=name)
    if plan.table.fetch and name not in plan.source.index:
        if field_spec.kind in (PATH, BYTES):
            yield f"the files of '{name}' were not opened, since a data set gives them one record at a time"
        return
    if field_spec.kind == PATH:
        yield FileField(step, plan.source, False)
        return
    is_used = name in plan.result.schema.fields or any(name in (node.traits.reads or ()) for node in plan.nodes)
    if not field_spec.is_text or field_spec.kind not in (VALUE, BYTES) or not (is_used or _functions(planner)):
        return
    column, rows = plan.table.columns[name], plan.source_rows
    if field_spec.shape == ():
        rows = rows[~is_missing(column, rows)]
    values = column.take(rows[:: len(rows) // _VALUES_SAMPLED + 1])
    sample = list(values.flat) if field_spec.is_static else [word for value in values for word in parse(value).flat]
    flow = replace(plan.source, fit_rows=rows)
    if field_spec.kind == BYTES:
        if any(format_of(content=content) for content in sample):
            yield (
                f"the lists of files in '{name}' were not decoded" if field_spec.shape else FileField(step, flow, False)
            )
        return
    names = [os.fsdecode(value) for value in sample if _names_file(value)]
    if len(names) <= len(sample) / 2:
        return
    if field_spec.shape:
        yield f"the files that '{name}' names were not opened, since each record has a list of them"
    elif any(map(is_remote, names)):
        yield f"the links in '{name}' were not followed, since no `decode` opens them"
    elif root := _root_of(planner, names, int(rows[0])):
        yield FileField(Decode(field=name, root=root), flow, False)
    else:
        yield f"the files that '{name}' names were not opened, since they are not beside the spec or the table"


def _names_file(value: bytes) -> bool:
    if len(value) > _LONGEST_PATH or b"\n" in value or b"\0" in value:
        return False
    name = os.fsdecode(value).lower()
    return bool(format_of(name)) or name.endswith(_DATA_SUFFIXES)


def _root_of(planner: Planner, names: list[str], position: int) -> str | None:
    """The folder that the names start from: the spec's, the table's, or the only one in that which holds any."""
    origins = planner.table.origins
    tops = [parent(planner.spec.path), *([parent(origins.find(position)[0])] if origins else [])]
    for top in tops:
        if _is_any_there([joined(top, name) for name in names]):
            return top
    with contextlib.suppress(PipeError):
        inside = [folder for folder, holds_files in entries(tops[-1]).items() if holds_files][:_FOLDERS_TRIED]
        holders = [folder for folder in inside if _is_any_there([joined(folder, name) for name in names])]
        return holders[0] if len(holders) == 1 else None
    return None


def _is_any_there(files: list[str]) -> bool:
    return any(status and not status.is_folder for status in statuses_of(files))
