"""Writes the source for a SQLite file, and chooses among its tables."""

from __future__ import annotations

import re
import sqlite3

from pipeline_cli.core.database_urls import SQLITE
from pipeline_cli.core.diagnostics import notices, refusal
from pipeline_cli.core.wording import alternatives, listing
from pipeline_cli.learning.drafts.draft import SpecDraft
from pipeline_cli.sources.sql.sqlite import opened

_TABLES = "SELECT name FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*' ORDER BY name"


def draft_for_sqlite(file: str, target: str | None) -> SpecDraft:
    """It reads the table or view that has the most rows, among those that have the target. Raises SpecError."""
    with opened(file) as database:
        names = [name for (name,) in database.execute(_TABLES)]
        columns = {name: _columns(database, _quoted(name)) for name in names}
        fitting = [name for name in names if columns[name] and target in (None, *columns[name])]
        if not fitting and target and names:
            known = dict.fromkeys(column for name in names for column in columns[name])
            hint = alternatives(target, known, "columns")
            raise refusal("unknown-field", f"no table has a column '{target}'", file, hint=hint)
        if not fitting:
            raise refusal("empty-dataset", "this database has no tables", file)
        chosen = max(fitting, key=lambda name: database.execute(f"SELECT count(*) FROM {_quoted(name)}").fetchone())
        is_plain = re.fullmatch(r"[A-Za-z_]\w*", chosen) and _columns(database, chosen)
    query = f"SELECT * FROM {chosen if is_plain else _quoted(chosen)}"
    draft = SpecDraft({"type": "sql", "url": SQLITE + file, "query": query})
    if others := [name for name in names if name != chosen]:
        why = f"the largest table with '{target}'" if target else "the largest table"
        notices.info("Reading %s, %s. To use %s too, change `query`.", chosen, why, listing(others, 5))
        draft.option_comments["query"] = f"the file also has {listing(others, 5)}"
    return draft


def _quoted(name: str) -> str:
    return '"{}"'.format(name.replace('"', '""'))


def _columns(database: sqlite3.Connection, table: str) -> list[str]:
    """Its columns. There are none for a broken view, a table that needs an extension, or a keyword with no quotes."""
    try:
        return [column[0] for column in database.execute(f"SELECT * FROM {table} LIMIT 0").description]
    except sqlite3.OperationalError:
        return []
