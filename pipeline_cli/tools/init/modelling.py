"""Chooses the steps and the model for a table that has no media, and how long it trains."""

from __future__ import annotations

import re

import numpy as np

from pipeline_cli.core.kinds import DATE
from pipeline_cli.io.tables.columns import factorize
from pipeline_cli.io.tables.table import Table
from pipeline_cli.learning.drafts.draft import SpecDraft
from pipeline_cli.learning.drafts.layout import registered_layouts
from pipeline_cli.tools.init.dates import add_calendar

# In records. A smaller table gets the default model, with no bins.
_FEWEST_FOR_BINS = 2000
# The bins of one number are limited by each of these: their count, the records in each, and those of all numbers.
_MOST_BINS = 128
_RECORDS_PER_BIN = 250
_BINS_IN_ALL = 2048
# Integers are categories only if there are no more values than this, with so many records for each.
_MOST_CODES = 1000
_RECORDS_PER_CODE = 20
_CODE_WORDS = re.compile(
    r"hour|hr|weekday|dayofweek|dow|wday|month|mnth|season|quarter|weekofyear|zip|zipcode|postcode|code|type|category|id"
)


def choose_for_table(draft: SpecDraft, table: Table, target: str) -> None:
    dropped, needs_model = draft.dropped, True
    codes = [name for name in table.fields if name not in (target, *dropped) and _is_code(table, name)]
    for layout in registered_layouts:
        if columns := [name for name in layout.columns_in(table, target) if name not in dropped]:
            layout.add_column_steps(draft, table, columns)
            needs_model = False
    codes += add_calendar(draft, table)
    if codes:
        draft.add_step({"categorize": codes}, "these numbers are names, not amounts")
    if needs_model:
        _choose_model(draft, table)


def _choose_model(draft: SpecDraft, table: Table) -> None:
    if table.length < _FEWEST_FOR_BINS:
        draft.train["epochs"] = 100
        return
    numbers = sum(not field.is_text and not field.shape for field in table.fields.values())
    bins = max(4, min(_MOST_BINS, table.length // _RECORDS_PER_BIN, _BINS_IN_ALL // max(numbers, 1)))
    draft.train["model"] = {"type": "mlp", "units": [256, 128], "dropout": 0.1, "bins": bins}
    draft.train["optimizer"] = {"name": "adamw", "learning_rate": 0.002, "weight_decay": 0.1, "schedule": "cosine"}
    draft.train["epochs"] = 30 if table.length < 200_000 else 10
    draft.batch_size = 256 if table.length > 10_000 else 64


def _is_code(table: Table, name: str) -> bool:
    """Whether integers are categories. The name decides, since no value tells an hour of the day from a duration."""
    field = table.fields[name]
    if not field.is_integer or field.kind == DATE or field.shape:
        return False
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]
    if not words or "per" in words or not any(map(_CODE_WORDS.fullmatch, ["".join(words), words[-1], words[0]])):
        return False
    count = len(factorize(table.columns[name], np.arange(table.length))[1])
    return 2 < count <= min(_MOST_CODES, table.length // _RECORDS_PER_CODE)
