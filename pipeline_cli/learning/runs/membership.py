"""Keeps track of which records a run trained on, so that scoring can tell them from unseen ones.

A record is known by a 64-bit hash of its content, which its file, format and position do not change. Run folders keep
these hashes, so the way that they are made must stay as it is.
"""

from __future__ import annotations

import json
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from pipeline_cli.compiler.passes.store_prefix import opened_fields
from pipeline_cli.compiler.plan.dependencies import nodes_for
from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.core.diagnostics import refusal
from pipeline_cli.core.kinds import DATE, VALUE
from pipeline_cli.engine.file_hashes import FileHashes
from pipeline_cli.io.atomic_writes import replacing
from pipeline_cli.io.store.fingerprints import digest_array
from pipeline_cli.io.tables.hashing import mix_bits
from pipeline_cli.learning.runs.parts import registered_parts
from pipeline_cli.learning.supervision.identifiers import repeat_by_chance
from pipeline_cli.learning.supervision.supervision import Supervision
from pipeline_cli.steps.base import PREDICT, Node
from pipeline_cli.steps.read_records import ReadRecords

# So many rows tell how often a field's values agree.
_ROWS_SAMPLED = 50_000


@dataclass(frozen=True)
class Membership:
    """The hashes of the records that a run trained on, and a digest of each of its splits."""

    # The source's fields that the hashes are made from.
    fields: list[str]
    # In ascending order.
    trained: np.ndarray
    splits: dict[str, str]

    @classmethod
    def of(
        cls, files: FileHashes, plans: Mapping[str, Plan], supervision: Supervision, resumed: Membership | None = None
    ) -> tuple[Membership, dict[str, np.ndarray]]:
        """Also gives each split's hashes. A `resumed` run goes on knowing its records by the same fields."""
        # Steps for train alone may read fields that labelled input need not have.
        last = list(plans.values())[-1]
        fields = resumed.fields if resumed else _widened(last, supervision, _identifying_fields(last, supervision))
        hashes = {split: hash_records(files, plan, supervision, fields) for split, plan in plans.items()}
        is_trained = np.isin(plans["train"].rows, plans["train"].source_rows, kind="table")
        splits = {split: _digest(values) for split, values in hashes.items()}
        return cls(fields, np.sort(hashes["train"][is_trained]), splits), hashes

    @classmethod
    def load(cls, path: Path) -> Membership:
        try:
            with np.load(path) as saved:
                return cls(trained=saved["trained"], **json.loads(str(saved["facts"])))
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
            hint = "Delete this file. `evaluate` then works it out from the run's data."
            raise refusal("bad-run", f"the list of trained records is damaged: {error}", path, hint=hint) from None

    def save(self, path: Path) -> None:
        with replacing(path) as temporary, open(temporary, "wb") as file:
            np.savez(file, trained=self.trained, facts=json.dumps({"fields": self.fields, "splits": self.splits}))

    def is_split(self, split: str, hashes: np.ndarray) -> bool:
        return self.splits.get(split) == _digest(hashes)

    def was_trained_on(self, hashes: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.trained, hashes, "right") > np.searchsorted(self.trained, hashes, "left")


def _digest(hashes: np.ndarray) -> str:
    return digest_array(np.sort(hashes))


def _identifying_fields(plan: Plan, supervision: Supervision) -> list[str]:
    """The source's fields behind the features and the target. A file is the same one under any name or label."""
    if plan.parts:
        return _identifying_fields(_as_part(plan, next(iter(plan.parts.values()))), supervision)
    nodes, fields = _behind(plan, supervision.features)
    opening = [node for node in nodes if _opened(node)]
    if opening:
        # What is read only to find a file is no part of its content.
        rest = nodes_for([node for node in nodes if node not in opening], supervision.features)[1]
        paths = {name for node in opening for name in _opened(node)}
        fields = (fields & rest) - paths - {*supervision.targets}
    else:
        fields = _behind(plan, (*supervision.features, *supervision.targets))[1]
    return sorted(fields & plan.table.fields.keys())


def _widened(plan: Plan, supervision: Supervision, fields: list[str]) -> list[str]:
    """With a table's other columns, such as ids and times, if separate rows may well agree in these fields."""
    table = plan.table
    others = {name for name, it in table.fields.items() if it.kind in (VALUE, DATE) and not it.shape} - {*fields}
    has_files = table.path_fields or any(map(_opened, _behind(plan, supervision.features)[0]))
    if plan.parts or has_files or not others or not table.columns.keys() >= {*fields, *others}:
        return fields
    rows = np.arange(table.length)[:: table.length // _ROWS_SAMPLED + 1]
    is_too_few = repeat_by_chance(table, {name: table.hashes(name, rows) for name in fields})
    return sorted({*fields, *others}) if is_too_few else fields


def _as_part(mix: Plan, part: Plan) -> Plan:
    """The steps that a part's records go through, in any split."""
    return replace(part, nodes=tuple(node for node in (*part.nodes, *mix.nodes[1:]) if node.step.applies_to(PREDICT)))


def hash_records(files: FileHashes, plan: Plan, supervision: Supervision, fields: Sequence[str]) -> np.ndarray:
    """One for each of the plan's rows, from these fields and from the files that the features are read from."""
    if not plan.parts:
        return _hashes(files, plan, _behind(plan, supervision.features)[0], fields)
    # A record of a mix has the hash that it has in its part alone, and so the same as when it comes as new data.
    of_parts = []
    for part in plan.parts.values():
        whole, ids = _as_part(plan, part), {node.id for node in part.nodes}
        nodes = [node for node in _behind(whole, supervision.features)[0] if node.id in ids]
        of_parts.append(_hashes(files, part, nodes, _identifying_fields(whole, supervision)))
    return _with_files(files, plan, _behind(plan, supervision.features)[0], np.concatenate(of_parts))


def _hashes(files: FileHashes, plan: Plan, nodes: Sequence[Node], fields: Sequence[str]) -> np.ndarray:
    hashes = np.zeros(len(plan.rows), np.uint64)
    for name in fields:
        hashes = mix_bits(hashes ^ files.of_field(plan.table, name, plan.rows))
    return _with_files(files, plan, nodes, hashes)


def _with_files(files: FileHashes, plan: Plan, nodes: Sequence[Node], hashes: np.ndarray) -> np.ndarray:
    """The hashes of the plan's rows, with what these nodes open or look up."""
    listed = {(it.traits.opens_from or "", it.before.index[name]): it.before for it in nodes for name in _opened(it)}
    for (root, paths), flow in listed.items():
        if flow.expansions:
            # A record stands for the files of all that were made of it.
            sums = np.zeros(plan.table.length, np.uint64)
            np.add.at(sums, flow.source_positions(flow.fit_rows), files.of_column(paths(), flow.fit_rows, root))
            hashes = mix_bits(hashes ^ sums[plan.rows])
        else:
            hashes = mix_bits(hashes ^ files.of_column(paths(), plan.rows, root))
    for node in nodes:
        for part in registered_parts:
            hashes = part.record_hashes(plan, node, hashes)
    return hashes


def _behind(plan: Plan, wanted: Iterable[str]) -> tuple[tuple[Node, ...], frozenset[str]]:
    # What reads a data set's records sets every field, but those are the source's own.
    nodes = [node for node in plan.nodes if not (node.step.selects_records or isinstance(node.step, ReadRecords))]
    return nodes_for(nodes, wanted)


def _opened(node: Node) -> list[str]:
    return sorted(name for name in opened_fields(node) if name in node.before.index)
