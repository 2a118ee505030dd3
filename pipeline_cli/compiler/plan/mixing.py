"""Joins the plans of a mix's parts into the first node of the mix's own plan.

The mix's positions are those of the parts' tables, end to end. What a part's steps make of its records, as `explode`
does, comes after all of those, as the children of any step do.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from pipeline_cli.compiler.plan.agreement import common_schema
from pipeline_cli.compiler.plan.liveness import needed_through
from pipeline_cli.compiler.plan.plan import Plan, index_identity
from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.fields import UNBOUNDED, Count, Field, Schema
from pipeline_cli.io.store.fingerprints import digest
from pipeline_cli.io.store.store import Store
from pipeline_cli.io.tables.columns import Column, looked_up
from pipeline_cli.io.tables.joining import WIDEST_COPIED, Piece, joined
from pipeline_cli.sources.mix import PART, Mix, MixedTable
from pipeline_cli.steps.base import Node, Scope, Traits
from pipeline_cli.steps.computed.imported_code import plugin_state
from pipeline_cli.steps.expansion import Expansion
from pipeline_cli.steps.flow import Flow, LazyColumn
from pipeline_cli.steps.mixing.mix_parts import MixParts, Mixture, PlacedPart
from pipeline_cli.steps.mixing.shares import DrawnPart, Shares
from pipeline_cli.steps.randomness import salt


def mixed(plan: Plan, mix: Mix, parts: Mapping[str, Plan], scope: Scope, store: Store) -> Plan:
    """A plan of no steps yet, with the node that mixes the parts. Raises SpecError, at a part's name."""
    table, given = plan.table, plan.result
    assert isinstance(table, MixedTable)
    schema = _schema(given, mix, parts, plan.split)
    changed = frozenset(name for name in schema.fields if _is_changed(name, table, parts))
    described = {name: [f"weight {part.weight:.15g}", *map(str, part.transforms)] for name, part in mix.parts.items()}
    mixture = Mixture()
    if any(part.result.length is None or part.filters_by_running for part in parts.values()):
        # The data is not opened, or a part has yet to count its records.
        count = Count(mix.records if mix.records and plan.split == "train" else UNBOUNDED, exact=False)
        after = replace(given, schema=schema, count=count, index={}, positions=None, length=None)
        after = replace(after, fit_rows=given.fit_rows[:0])
    else:
        places = _places(table, parts)
        shares = _shares(mix, parts, places, plan.seed) if plan.split == "train" else None
        mixture = Mixture(places, shares, functools.partial(_fingerprint, parts.values()))
        after = _records(replace(given, schema=schema), parts, places, shares)
        after = replace(after, index=_index(given, after, changed, table, parts, places, store))
    traits = _traits(given, after, changed, table, parts)
    step = MixParts(parts=described, records=mix.records).of(mixture, traits)
    node = Node(step, "source:mix", None, scope, given, after, traits)
    waiting = next(((name, part.pending) for name, part in parts.items() if part.pending), None)
    return replace(
        plan,
        table=replace(table, source_positions=after.source_positions),
        nodes=(node,),
        result=after,
        parts=parts,
        pending=waiting and replace(waiting[1], part=waiting[0]),
        left_out=tuple((at + table.firsts[name], it) for name, part in parts.items() for at, it in part.left_out),
    )


def _schema(given: Flow, mix: Mix, parts: Mapping[str, Plan], split: str) -> Schema:
    added = {name: given.schema.fields[name] for name in (PART, *mix.constants)}
    for name, part in parts.items():
        if taken := added.keys() & part.result.schema.fields.keys():
            message = f"the mix adds the field '{min(taken)}', which part '{name}' already has"
            raise SpecError("invalid-value", message, "`rename` or `drop` it in the part's `transforms`.", (name,))
    try:
        return common_schema({name: part.result.schema for name, part in parts.items()}).plus(added)
    except SpecError as error:
        if split == "train":
            raise
        raise SpecError(error.code, f"in {split}, {error.message}", error.hint, error.at) from None


def _is_changed(name: str, table: MixedTable, parts: Mapping[str, Plan]) -> bool:
    """Whether the field is other than the table's column of that name."""
    nodes = (node for part in parts.values() for node in part.nodes)
    if any(node.traits.writes is None or name in node.traits.writes for node in nodes):
        return any(name in part.result.schema.fields for part in parts.values())
    return any(name in part.result.schema.fields and table.column_of(it, name) != name for it, part in parts.items())


def _places(table: MixedTable, parts: Mapping[str, Plan]) -> list[PlacedPart]:
    places, unused = [], table.length
    for name, part in parts.items():
        first, flow = table.firsts[name], part.result
        if flow.expansions:
            places.append(PlacedPart(first, range(flow.expansions[-1].first, flow.length or 0), unused))
            unused += len(places[-1].own)
        else:
            places.append(PlacedPart(first, range(part.table.length), first))
    return places


def _shares(mix: Mix, parts: Mapping[str, Plan], places: Sequence[PlacedPart], seed: int) -> Shares:
    drawn = []
    for (name, part), place in zip(parts.items(), places, strict=True):
        rows, weight = part.result.fit_rows, mix.parts[name].weight
        if weight and not len(rows):
            hint = "Give it `weight: 0` to use it only in the held-out splits."
            raise SpecError("empty-dataset", f"part '{name}' has no records in train", hint, (name,))
        drawn.append(DrawnPart(rows, place.shift, weight, salt(seed, f"mix/{name}")))
    return Shares(drawn, mix.records or sum(len(part.rows) for part in drawn if part.weight))


def _records(flow: Flow, parts: Mapping[str, Plan], places: Sequence[PlacedPart], shares: Shares | None) -> Flow:
    """The flow with the positions and the count of the mix."""
    results, length = [part.result for part in parts.values()], flow.length or 0
    is_used = [bool(part.weight) for part in shares.parts] if shares else [True] * len(parts)
    used = [(result, place) for result, place, uses in zip(results, places, is_used, strict=True) if uses]
    # In the usual case every record is kept, and no second copy of the positions need be made.
    rows = flow.fit_rows
    are_whole = all(part.result.fit_rows is part.rows for part in parts.values())
    if not are_whole or sum(len(result.fit_rows) for result, _ in used) != len(rows):
        rows = np.concatenate([result.fit_rows + place.shift for result, place in used])
        rows.sort(kind="stable")
    is_exact = all(result.count.exact for result, _ in used)
    flow = replace(
        flow,
        count=Count(shares.records if shares else len(rows), is_exact or not len(rows)),
        positions=rows if is_exact and not shares else None,
        in_order=not shares,
        how_often=functools.partial(_how_often, shares, places) if shares else None,
        fit_rows=rows,
        fits_on_index=all(result.fits_on_index for result, _ in used),
    )
    if not any(result.expansions for result in results):
        return flow
    counts = np.zeros(length, np.int64)
    for result, place in zip(results, places, strict=True):
        if result.expansions:
            made = np.bincount(result.source_positions(np.arange(place.own.start, place.own.stop)))
            counts[place.first : place.first + len(made)] = made
    expansion = Expansion(counts, columns_key=_index_key(parts.values()))
    return replace(flow, length=length + int(counts.sum()), expansions=(expansion,))


def _how_often(shares: Shares, places: Sequence[PlacedPart], positions: np.ndarray) -> np.ndarray:
    passes = [float(quota / max(len(part.rows), 1)) for quota, part in zip(shares.per_epoch, shares.parts, strict=True)]
    return np.array(passes)[np.searchsorted([place.first for place in places], positions, "right") - 1]


def _index(
    given: Flow,
    after: Flow,
    changed: frozenset[str],
    table: MixedTable,
    parts: Mapping[str, Plan],
    places: Sequence[PlacedPart],
    store: Store,
) -> dict[str, LazyColumn]:
    """The fields that every part has in its index, and that so need no reader."""
    results = [part.result for part in parts.values()]

    def inherited(name: str) -> Column:
        return looked_up(given.index[name](), after.length or 0, after.source_positions)

    def from_parts(name: str) -> Column:
        columns = [result.index[name]() for result in results]
        pieces = [Piece(it, range(part.table.length)) for it, part in zip(columns, parts.values(), strict=True)]
        pieces += [Piece(it, at.own) for it, at, flow in zip(columns, places, results, strict=True) if flow.expansions]
        key = None if table.may_change else _index_key(parts.values())
        return joined({name: pieces}, store, key and digest(table.key, key), f"'{name}' of the mix's parts")[name]

    def can_join(name: str, field: Field) -> bool:
        is_alike = all(name in it.index and it.schema.fields[name].shape == field.shape for it in results)
        return is_alike and not field.over_rows and (field.is_text or field.nbytes <= WIDEST_COPIED)

    index: dict[str, LazyColumn] = {}
    for name, field in after.schema.fields.items():
        if name not in changed:
            index[name] = functools.cache(functools.partial(inherited, name)) if after.expansions else given.index[name]
        elif can_join(name, field):
            index[name] = functools.cache(functools.partial(from_parts, name))
    return index


def _index_key(parts: Iterable[Plan]) -> str | None:
    """Changes whenever what the parts' steps put in their indexes may have. None if nothing tells."""
    nodes = [part.nodes for part in parts]
    if any(node.scope.expansion and node.scope.expansion.columns_key is None for own in nodes for node in own):
        return None
    return digest([list(map(index_identity, own)) for own in nodes])


def _fingerprint(parts: Collection[Plan]) -> object:
    steps = [
        [(it.step.fingerprint(), it.scope.learned, it.scope.skip_errors, plugin_state(it.step)) for it in part.nodes]
        for part in parts
    ]
    return [steps, _index_key(parts)]


def _traits(given: Flow, after: Flow, changed: frozenset[str], table: MixedTable, parts: Mapping[str, Plan]) -> Traits:
    """Those of all the parts' steps together. It reads the table's fields that the changed ones are made from."""
    maps = [node.traits for part in parts.values() for node in part.nodes if node.traits.kind in ("map", "expand")]
    reads = {table.column_of(name, it) for name, part in parts.items() for it in needed_through(part.nodes, changed)[0]}
    return Traits(
        "expand",
        frozenset(reads & given.schema.fields.keys()),
        changed,
        frozenset(given.schema.fields.keys() - after.schema.fields.keys()),
        random=any(it.random for it in maps),
        # The store's keys would not cover the files that the parts open.
        pure=all(it.pure and not (it.opens or it.may_open_paths) for it in maps),
        takes="batch" if all(it.takes == "batch" for it in maps) else "record",
        may_fail=any(it.may_fail for it in maps),
        may_drop=after.length is not None and not after.count.exact,
        costly=any(it.costly or it.takes != "batch" for it in maps),
    )
