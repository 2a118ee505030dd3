"""The split of a first spec."""

from __future__ import annotations

from typing import Any

import numpy as np

from pipeline_cli.plan.splitting.splits import divide
from pipeline_cli.plan.supervised.identifiers import is_lasting_id
from pipeline_cli.sources import parse_source
from pipeline_cli.spec.document import Split
from pipeline_cli.starter.draft import Draft
from pipeline_cli.tables.columns import factorize, is_missing
from pipeline_cli.tables.table import Table

_FEWEST_FOR_TEST, _FEWEST_TO_SPLIT = 200, 10


def choose_split(draft: Draft, table: Table, target: str | None, stratify: str | None) -> dict[str, Any] | None:
    sizes = {split: len(rows) for split, rows in table.splits.items()} if table.splits else {"train": table.length}
    if "validation" in sizes or sizes["train"] < _FEWEST_TO_SPLIT:
        return None
    has_test = "test" in sizes or sizes["train"] < _FEWEST_FOR_TEST
    split: dict[str, Any] = {"train": 0.8, "validation": 0.2}
    split |= {} if has_test else {"validation": 0.1, "test": 0.1}
    split |= {"stratify": stratify} if stratify else {}
    rows = table.splits["train"] if table.splits else np.arange(table.length)
    ids = (name for name in table.fields if is_lasting_id(table, name, rows))
    keys = (
        it for it in (*table.path_fields[:1], *ids) if it != target and not is_missing(table.columns[it], rows).any()
    )
    keyed: dict[str, Any] = split | {"key": next(keys, None)}
    return keyed if keyed["key"] and _falls_well(draft, table, Split(**keyed), len(rows)) else split


def _falls_well(draft: Draft, table: Table, split: Split, total: int) -> bool:
    """Chance may leave a split of few records nearly empty, or train without a class."""
    rows = divide(table, parse_source(draft.source), split, 0)
    if any(len(rows[name]) < share * total / 2 for name, share in split.fractions.items()):
        return False
    if not split.stratify:
        return True
    classes = factorize(table.columns[split.stratify], np.arange(table.length))[0]
    return all(np.isin(classes[rows[name]], classes[rows["train"]]).all() for name in split.fractions)
