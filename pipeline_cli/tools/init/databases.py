"""Writes the source for a SQLite file, and chooses among its tables."""

from __future__ import annotations

import re

from pipeline_cli.core.database_urls import SQLITE
from pipeline_cli.core.diagnostics import notices, refusal
from pipeline_cli.core.wording import alternatives, listing
from pipeline_cli.learning.drafts.draft import SpecDraft
from pipeline_cli.sources.sql.sqlite import opened
from pipeline_cli.sources.sql.sqlite_tables import columns_by_table, columns_of, identifier


def draft_for_sqlite(file: str, target: str | None) -> SpecDraft:
    """It reads the table or view that has the most rows, among those that have the target. Raises SpecError."""
    with opened(file) as database:
        columns = columns_by_table(database)
        names = list(columns)
        fitting = [name for name in names if columns[name] and target in (None, *columns[name])]
        if not fitting and target and names:
            known = dict.fromkeys(column for name in names for column in columns[name])
            hint = alternatives(target, known, "columns")
            raise refusal("unknown-field", f"no table has a column '{target}'", file, hint=hint)
        if not fitting:
            raise refusal("empty-dataset", "this database has no tables", file)
        chosen = max(fitting, key=lambda name: database.execute(f"SELECT count(*) FROM {identifier(name)}").fetchone())
        is_plain = re.fullmatch(r"[A-Za-z_]\w*", chosen) and columns_of(database, chosen)
    query = f"SELECT * FROM {chosen if is_plain else identifier(chosen)}"
    draft = SpecDraft({"type": "sql", "url": SQLITE + file, "query": query})
    if others := [name for name in names if name != chosen]:
        why = f"the largest table with '{target}'" if target else "the largest table"
        notices.info("Reading %s, %s. To use %s too, change `query`.", chosen, why, listing(others, 5))
        draft.option_comments["query"] = f"the file also has {listing(others, 5)}"
    return draft
