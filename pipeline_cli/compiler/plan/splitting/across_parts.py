"""Keeps a record or a group that several parts of a mix have from lying in one split here, and another there."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from pipeline_cli.compiler.plan.splitting.keys import key_places
from pipeline_cli.compiler.plan.splitting.opened_files import Identities, named_files
from pipeline_cli.io.tables.columns import Text, is_missing
from pipeline_cli.io.tables.table import Table
from pipeline_cli.sources.finding.roots import Roots
from pipeline_cli.sources.shards.index import FileName
from pipeline_cli.steps.randomness import hashed, salt

# The number of a record that is in none of the splits or folds.
NOWHERE = -1


def make_agree(
    tables: Mapping[str, Table],
    numbers: Mapping[str, np.ndarray],
    unit: str | None,
    opened: Mapping[str, Sequence[Identities]],
    is_fixed: Mapping[str, np.ndarray] | None = None,
) -> None:
    """Changes `numbers`, which give the split or fold of each position of each part, so that what is shared has one.

    A record that `is_fixed` has the first say, and then the earliest part. `unit` is the field whose values each stay
    within one split, and `opened` has the files that each part's steps open.
    """
    found = {name: [*_identities(name, tables, unit), *opened.get(name, ())] for name in tables}
    if sum(map(bool, found.values())) < 2:
        return
    firsts = np.cumsum([0, *(table.length for table in tables.values())])
    listed = [(first + rows, it) for first, own in zip(firsts, found.values(), strict=False) for rows, it in own]
    records, identities = (np.concatenate(each) for each in zip(*listed, strict=True))
    given = np.concatenate([numbers[name] for name in tables])
    is_free = ~np.concatenate([is_fixed[name] for name in tables]) if is_fixed else np.ones(len(given), bool)
    is_placed = given[records] != NOWHERE
    records, identities = records[is_placed], identities[is_placed]
    sets = _linked(records, identities, len(given))
    owners = np.repeat(np.arange(len(tables)), np.diff(firsts))
    # What one part alone has stays as that part divides it.
    shared = np.flatnonzero(np.isin(sets, sets[owners != owners[sets]]))
    by_say = shared[np.lexsort((is_free[shared], sets[shared]))]
    names, starts = np.unique(sets[by_say], return_index=True)
    moved = shared[is_free[shared]]
    given[moved] = given[by_say[starts]][names.searchsorted(sets[moved])]
    for name, own in zip(tables, np.split(given, firsts[1:-1]), strict=True):
        numbers[name][:] = own


def written_files(table: Table) -> list[Identities]:
    """For written shards, the file that each record came from. Their splits agree already, but folds are made anew."""
    names = [name for name, field in table.fields.items() if field.kind == FileName() and not field.shape]
    columns = (table.columns[name] for name in names[:1])
    return [named_files(column, np.arange(table.length)) for column in columns if isinstance(column, Text)]


def _linked(records: np.ndarray, identities: np.ndarray, length: int) -> np.ndarray:
    """For each position, the lowest that shares an identity with it, directly or through other records."""
    order = np.argsort(identities)
    is_same = np.diff(identities[order]) == 0
    pairs, lowest = np.stack([records[order[:-1][is_same]], records[order[1:][is_same]]]), np.arange(length)
    while (pairs := pairs[:, pairs[0] != pairs[1]]).size:
        np.minimum.at(lowest, pairs.max(0), pairs.min(0))
        while not np.array_equal(lowest, further := lowest[lowest]):
            lowest = further
        pairs = lowest[pairs]
    return lowest


def _identities(name: str, tables: Mapping[str, Table], unit: str | None) -> Iterator[Identities]:
    """What a part's source may share with that of another: values of the unit, files, and rows of files."""
    table = tables[name]
    rows, others = np.arange(table.length), [tables[other] for other in tables if other != name]
    if unit and unit in table.fields and not table.fields[unit].shape:
        known = rows[~is_missing(table.columns[unit], rows)]
        yield known, key_places(table.columns[unit], table.fields[unit], known, Roots([]), 0).view(np.uint64)
    for field in table.path_fields[:1]:
        if isinstance(column := table.columns[field], Text) and not table.fields[field].shape:
            yield named_files(column, rows)
    files = {file for other in others if other.origins for file in other.origins.files}
    if (origins := table.origins) and not files.isdisjoint(origins.files):
        salts = np.array([salt(0, file) for file in origins.files], np.uint64)
        yield rows, hashed(origins.rows(), np.repeat(salts, origins.sizes))
    elif any(other.key == table.key for other in others):
        yield rows, hashed(rows, salt(0, table.key))
