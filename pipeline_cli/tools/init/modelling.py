"""Chooses the steps and the model for a table that has no media."""

from __future__ import annotations

import math
import re

import numpy as np

from pipeline_cli.core.kinds import DATE
from pipeline_cli.io.tables.columns import factorize
from pipeline_cli.io.tables.table import Table
from pipeline_cli.learning.drafts.draft import SpecDraft
from pipeline_cli.learning.drafts.layout import registered_layouts
from pipeline_cli.tools.init.dates import add_calendar

# Trees are grown for each class, tag or number of the target, so with more of those a network is much faster.
_MOST_OUTPUTS = 100
# Numbers in one feature. A longer array, such as an embedding, is no set of columns that each mean something.
_WIDEST_ARRAY = 100
_LARGE_TABLE = 10_000  # records; past this, batches are larger
_HUGE_TABLE = 300_000  # records; past this, one member of the trees is nearly as good as three
_ROWS_SAMPLED = 5000  # to count the tags
# Integers are categories only if there are no more values than this, with so many records for each.
_MOST_CODES = 1000
_RECORDS_PER_CODE = 20
_CODE_WORDS = "zip|zipcode|postcode|code|type|category|id"
# Trees find the peaks of a cycle in its numbers, but a network needs it as a category.
_CYCLE_WORDS = "hour|hr|weekday|dayofweek|dow|wday|month|mnth|season|quarter|weekofyear"


def choose_for_table(draft: SpecDraft, table: Table, target: str) -> None:
    features = [name for name in table.fields if name not in (target, *draft.dropped)]
    claimed = {it: [name for name in it.columns_in(table, target) if name in features] for it in registered_layouts}
    claimed = {layout: columns for layout, columns in claimed.items() if columns}
    for_trees = _suits_trees(draft, table, target, features) and all(
        layout.columns_suit_trees(table, columns) for layout, columns in claimed.items()
    )
    words = _CODE_WORDS if for_trees else f"{_CODE_WORDS}|{_CYCLE_WORDS}"
    for layout, columns in claimed.items():
        layout.add_column_steps(draft, table, columns)
    codes = [name for name in features if _is_code(table, name, words)]
    codes += add_calendar(draft, table, for_trees=for_trees)
    if codes:
        draft.add_step({"categorize": codes}, "these numbers are names, not amounts")
    if table.length > _LARGE_TABLE and not claimed:
        draft.batch_size = 256
    if not for_trees:
        draft.train.setdefault("epochs", 30 if table.length > _LARGE_TABLE else 100)
        return
    draft.train.pop("epochs", None)
    draft.train["model"] = "trees"
    if table.length > _HUGE_TABLE:
        draft.train["epochs"], draft.batch_size = 1, 4096
        draft.train_comments.append(
            "Each epoch adds a member to the trees. Three take longer, and are a little better."
        )


def _suits_trees(draft: SpecDraft, table: Table, target: str, features: list[str]) -> bool:
    fields = [table.fields[name] for name in features]
    if any(field.apparent_kind.feature_rank or math.prod(field.sizes) > _WIDEST_ARRAY for field in fields):
        return False
    return _output_count(draft, table, target) <= _MOST_OUTPUTS


def _output_count(draft: SpecDraft, table: Table, target: str) -> int:
    """Roughly, for tags."""
    field, rows, task = table.fields[target], np.arange(table.length), draft.train.get("task")
    if task == "multilabel" and (field.is_text or not field.is_static):
        values = (table.value(target, row) for row in rows[:: len(rows) // _ROWS_SAMPLED + 1].tolist())
        marks = re.escape(draft.train.get("separator", ","))
        lists = (
            np.asarray(value).ravel().tolist() if field.shape else re.split(marks, str(value).strip("[]"))
            for value in values
        )
        return len({str(tag).strip() for tags in lists for tag in tags})
    if field.shape or task == "regression" or (field.is_float and not task):
        return math.prod(field.sizes)
    return len(factorize(table.columns[target], rows)[1])


def _is_code(table: Table, name: str, code_words: str) -> bool:
    """Whether integers are categories. The name decides, since no value tells a postcode from an amount."""
    field = table.fields[name]
    if not field.is_integer or field.kind == DATE or field.shape:
        return False
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]
    if not words or "per" in words:
        return False
    if not any(re.fullmatch(code_words, word) for word in ("".join(words), words[-1], words[0])):
        return False
    count = len(factorize(table.columns[name], np.arange(table.length))[1])
    return 2 < count <= min(_MOST_CODES, table.length // _RECORDS_PER_CODE)
