"""Lists the tables of a SQLite file, with their columns and keys."""

from __future__ import annotations

import sqlite3

_TABLES = "SELECT name FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*' ORDER BY name"
_PRIMARY_KEY = "SELECT name FROM pragma_table_info(?) WHERE pk ORDER BY pk"
_IS_TABLE = "SELECT 1 FROM sqlite_master WHERE type = 'table' AND name = ?"


def columns_by_table(database: sqlite3.Connection) -> dict[str, list[str]]:
    """Of views too."""
    return {name: columns_of(database, identifier(name)) for (name,) in database.execute(_TABLES).fetchall()}


def identifier(name: str) -> str:
    return '"{}"'.format(name.replace('"', '""'))


def columns_of(database: sqlite3.Connection, table: str) -> list[str]:
    """Its columns. There are none for a broken view, a table that needs an extension, or a keyword with no quotes."""
    try:
        return [column[0] for column in database.execute(f"SELECT * FROM {table} LIMIT 0").description]
    except sqlite3.OperationalError:
        return []


def primary_key(database: sqlite3.Connection, table: str) -> list[str]:
    return [name for (name,) in database.execute(_PRIMARY_KEY, [table])]


def is_view(database: sqlite3.Connection, name: str) -> bool:
    return not database.execute(_IS_TABLE, [name]).fetchone()
