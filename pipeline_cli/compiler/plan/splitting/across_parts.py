"""Keeps a record or a group that several parts of a mix have from lying in one split here, and another there."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

import numpy as np

from pipeline_cli.compiler.plan.splitting.keys import key_places
from pipeline_cli.io.tables.columns import Text, is_missing
from pipeline_cli.io.tables.table import Table
from pipeline_cli.sources.finding.roots import Roots
from pipeline_cli.steps.randomness import hashed, salt

# The number of a record that is in none of the splits or folds.
NOWHERE = -1


def make_agree(
    tables: Mapping[str, Table],
    numbers: Mapping[str, np.ndarray],
    unit: str | None,
    is_fixed: Mapping[str, np.ndarray] | None = None,
) -> None:
    """Changes `numbers`, which give the split or fold of each position of each part, so that what is shared has one.

    A record that `is_fixed` has the first say, and then the earliest part. So a new last part moves no other's records.
    `unit` is the field whose values each stay within one split.
    """
    found = _identities(tables, unit)
    if len(found) < 2:
        return
    owners = np.repeat(np.arange(len(found)), [len(rows) for rows, _ in found.values()])
    identities = np.concatenate([identities for _, identities in found.values()])
    given = np.concatenate([numbers[name][rows] for name, (rows, _) in found.items()])
    is_free = np.ones(len(given), bool)
    if is_fixed:
        is_free = ~np.concatenate([is_fixed[name][rows] for name, (rows, _) in found.items()])
    order = np.lexsort((is_free, given == NOWHERE, identities))
    is_first = np.append(True, np.diff(identities[order]) != 0)[: len(order)]
    deciding = np.empty_like(order)
    deciding[order] = order[is_first][np.cumsum(is_first) - 1]
    agreed = np.where(is_free & (given != NOWHERE) & (owners[deciding] != owners), given[deciding], given)
    for owner, (name, (rows, _)) in enumerate(found.items()):
        numbers[name][rows] = agreed[owners == owner]


def _identities(tables: Mapping[str, Table], unit: str | None) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """For each part that may share something: some of its positions, and for each a number that its like has too."""
    found = {}
    files = Counter(file for table in tables.values() if table.origins for file in set(table.origins.files))
    keys = Counter(table.key for table in tables.values())
    for name, table in tables.items():
        rows, origins = np.arange(table.length), table.origins
        field = unit if unit in table.fields else next(iter(table.path_fields), None)
        if field and not table.fields[field].shape and (field == unit or isinstance(table.columns[field], Text)):
            rows = rows[~is_missing(table.columns[field], rows)]
            found[name] = (
                rows,
                key_places(table.columns[field], table.fields[field], rows, Roots([]), 0).view(np.uint64),
            )
        elif origins and any(files[file] > 1 for file in origins.files):
            salts = np.array([salt(0, file) for file in origins.files], np.uint64)
            found[name] = rows, hashed(origins.rows(), np.repeat(salts, origins.sizes))
        elif keys[table.key] > 1:
            found[name] = rows, hashed(rows, salt(0, table.key))
    return found
