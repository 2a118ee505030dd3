"""Chooses the query for a SQLite file that is a run's new data.

The query of training is seldom right there: its WHERE picks the labelled rows, and those need no prediction.
"""

from __future__ import annotations

import os
import re
import sqlite3
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from pipeline_cli.compiler.spec.loading import load_spec
from pipeline_cli.core.database_urls import POSTGRESQL, SQLITE, sqlite_file
from pipeline_cli.core.diagnostics import SpecError, refusal, shown_path
from pipeline_cli.core.wording import alternatives, listing
from pipeline_cli.io.locations.addresses import absolute
from pipeline_cli.learning.runs.trained import TrainedRun
from pipeline_cli.sources.base import Source
from pipeline_cli.sources.sql.source import Sql, as_subquery
from pipeline_cli.sources.sql.sqlite import is_sqlite_file, opened
from pipeline_cli.sources.sql.sqlite_tables import columns_by_table, columns_of, identifier, is_view, primary_key

_NAME = r'(?:\w+|"[^"]+")'
_COLUMN = rf"(?:{_NAME}\.)*(?:{_NAME}|\*)"
# It gives some of one table's columns as they are, so the table has the same values under the same names.
_PLAIN_QUERY = re.compile(
    rf"\s*SELECT\s+(?:DISTINCT\s+)?{_COLUMN}(?:\s*,\s*{_COLUMN})*\s+FROM\s+(?:{_NAME}\.)?(?P<table>{_NAME})"
    rf"(?:\s+(?:AS\s+)?{_NAME})??(?:\s+(?:WHERE|ORDER|LIMIT)\b(?!.*\bUNION\b).*)?[\s;]*",
    re.IGNORECASE | re.DOTALL,
)
_MAY_DROP_ROWS = re.compile(r"\b(WHERE|JOIN|HAVING|LIMIT|DISTINCT|EXCEPT|INTERSECT|UNION)\b", re.IGNORECASE)
_EXPORT_HINT = """Export the rows, and give that file: psql URL -c "\\copy (SELECT ...) TO 'new.csv' CSV HEADER"."""


class DatabaseInput(NamedTuple):
    """The source that asks a SQLite file for new data."""

    source: Sql
    # The columns that tell its rows apart. Their numbers cannot, since rows are sorted.
    keys: Sequence[str]


def database_input(run: TrainedRun, own: Source, paths: Sequence[str], needed: Collection[str]) -> DatabaseInput | None:
    """None unless the paths are one SQLite file, or FILE#table. `own` is the run's source. Raises PipeError."""
    if any(map(POSTGRESQL.match, paths)):
        raise refusal("invalid-value", "a PostgreSQL server cannot be given as new data", hint=_EXPORT_HINT)
    if len(paths) != 1 or own.lists_files:
        return None
    file, table = absolute(sqlite_file(paths[0]) or paths[0]), ""
    if "#" in file and not os.path.exists(file):
        file, _, table = file.rpartition("#")
    if not is_sqlite_file(file):
        return None
    split = run.spec.document.split
    split_keys = [split.key] if split and split.key else []
    try:
        with opened(file) as database:
            if not table and isinstance(own, Sql) and _is_asked_as_it_is(run, own, file):
                query = own.query
                keys = [name for name in split_keys if name in columns_of(database, as_subquery(query))]
            else:
                tables = columns_by_table(database)
                table = table or _fitting_table(tables, own, {*needed} - own.constants.keys(), file)
                if table not in tables:
                    hint = alternatives(table, tables, "it has")
                    raise refusal("invalid-value", f"there is no table '{table}'", file, hint=hint)
                query, keys = _whole_table(database, table, tables[table], split_keys)
    except SpecError as error:
        raise error.unlocated() from None
    columns = own.columns if isinstance(own, Sql) else {}
    return DatabaseInput(Sql(type="sql", url=SQLITE + file, query=query, columns=columns), keys)


def _is_asked_as_it_is(run: TrainedRun, own: Sql, file: str) -> bool:
    """Whether the query was given with --set, or makes values that no table has. Raises PipeError if it may do harm."""
    saved = load_spec(run.spec.path, with_data=False).document.source.main_parts()
    if not any(isinstance(part, Sql) and part.query == own.query for part in saved):
        return True
    if _PLAIN_QUERY.fullmatch(own.query):
        return False
    if _MAY_DROP_ROWS.search(own.query):
        message = f"the run's query may leave rows out, and a table alone may not have its values: {own.query}"
        hint = f'Choose with --set source.query="SELECT ...", or read a table as it is with {shown_path(file)}#TABLE.'
        raise refusal("invalid-value", message, file, hint=hint)
    return True


def _fitting_table(tables: Mapping[str, list[str]], own: Source, needed: set[str], file: str) -> str:
    """The one that the run was trained on, or else the only one with the needed columns."""
    plain = _PLAIN_QUERY.fullmatch(own.query) if isinstance(own, Sql) else None
    fitting = [name for name, columns in tables.items() if needed <= {*columns}]
    same = [name for name in fitting if plain and name.lower() == plain["table"].strip('"').lower()]
    # Of a lone table, reading it tells best what it lacks.
    chosen = same or fitting or list(tables)
    if len(chosen) == 1:
        return chosen[0]
    wanted = listing([repr(name) for name in sorted(needed)])
    if not fitting:
        raise refusal("unknown-field", f"no table has {wanted}, which the run needs", file)
    hint = f"Name one, as in {shown_path(file)}#{fitting[0]}."
    raise refusal("invalid-value", f"the tables {listing(fitting)} all have {wanted}", file, hint=hint)


def _whole_table(
    database: sqlite3.Connection, table: str, columns: list[str], split_keys: list[str]
) -> tuple[str, list[str]]:
    """The query for all of its rows, and its keys."""
    keys = primary_key(database, table) or [name for name in split_keys if name in columns]
    if not keys and not is_view(database, table) and "rowid" not in map(str.lower, columns):
        return f"SELECT rowid AS rowid, * FROM {identifier(table)}", ["rowid"]
    # Rows are sorted from the left, so the keys come first.
    ordered = list(dict.fromkeys([*keys, *columns]))
    return f"SELECT {'*' if ordered == columns else ', '.join(map(identifier, ordered))} FROM {identifier(table)}", keys
