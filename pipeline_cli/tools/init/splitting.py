"""Chooses the split of a first spec: its shares, and the fields to stratify and to key it by."""

from __future__ import annotations

from typing import Any

import numpy as np

from pipeline_cli.compiler.plan.splitting.splits import divide
from pipeline_cli.compiler.spec.document import Split
from pipeline_cli.io.tables.columns import factorize, is_missing
from pipeline_cli.io.tables.table import Table
from pipeline_cli.learning.drafts.draft import SpecDraft
from pipeline_cli.learning.supervision.identifiers import is_lasting_id
from pipeline_cli.sources.base import parse_source

# In records: fewer cannot spare a validation split, or a test split too.
_FEWEST_TO_SPLIT = 10
_FEWEST_FOR_TEST = 200
# How far a class's share of a split may be from its share of all records. It moves accuracy by as much.
_MOST_SHARE_OFF = 0.05
# In records: a class that is due so many in a split must get half of them, however small its share.
_FEWEST_DUE = 5


def choose_split(draft: SpecDraft, table: Table, target: str | None, stratify: str | None) -> dict[str, Any] | None:
    if "validation" in table.split_rows:
        return None
    rows = table.split_rows["train"]
    if len(rows) < _FEWEST_TO_SPLIT:
        return None
    split: dict[str, Any] = {"train": 0.8, "validation": 0.2}
    if "test" not in table.split_rows and len(rows) >= _FEWEST_FOR_TEST:
        split |= {"validation": 0.1, "test": 0.1}
    if stratify:
        split["stratify"] = stratify
    key = _key_field(table, target, rows)
    keyed: dict[str, Any] = split | {"key": key}
    return keyed if key and _keeps_shares(draft, table, Split(**keyed), len(rows)) else split


def _key_field(table: Table, target: str | None, rows: np.ndarray) -> str | None:
    """A field that names each record for good: the first of paths, or else an id."""

    def is_usable(name: str) -> bool:
        return name != target and not is_missing(table.columns[name], rows).any()

    if table.path_fields and is_usable(table.path_fields[0]):
        return table.path_fields[0]
    return next((name for name in table.fields if is_lasting_id(table, name, rows) and is_usable(name)), None)


def _keeps_shares(draft: SpecDraft, table: Table, split: Split, total: int) -> bool:
    """Chance may leave a split of few records nearly empty or skewed, or train without a class."""
    rows = divide(table, parse_source(draft.source), split, 0)
    if any(len(rows[name]) < share * total / 2 for name, share in split.fractions.items()):
        return False
    if not split.stratify:
        return True
    classes = factorize(table.columns[split.stratify], np.arange(table.length))[0]
    counts = np.array([np.bincount(classes[rows[name]], minlength=classes.max() + 1) for name in split.fractions])
    sizes, of_class = counts.sum(axis=1, keepdims=True), counts.sum(axis=0)
    due = sizes * of_class / total
    is_off = (np.abs(counts - due) > _MOST_SHARE_OFF * sizes) | ((due >= _FEWEST_DUE) & (counts < due / 2))
    return bool(counts[0, of_class > 0].all() and not is_off.any())
