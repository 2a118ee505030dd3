"""Asks a SQLite file for a query's rows.

It uses Python's own driver. Any value of a SQLite column may be of any type, and a driver that gives Arrow must guess
a column's type from its first rows. Here each column is typed from all of its values, as one of JSON is.
"""

from __future__ import annotations

import contextlib
import io
import itertools
import os
import pickle
import re
import sqlite3
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from pipeline_cli.core.diagnostics import SpecError, shown_path
from pipeline_cli.core.fields import Field
from pipeline_cli.core.kinds import DATE
from pipeline_cli.io.store.transient import TransientStore
from pipeline_cli.io.tables.assembly import Chunk
from pipeline_cli.io.tables.cells import CellKind, Cells
from pipeline_cli.io.tables.table import Table
from pipeline_cli.sources.base import ReadContext, check_fault_count
from pipeline_cli.sources.json.records import JsonTabulator
from pipeline_cli.sources.reading.declared import DeclaredColumn
from pipeline_cli.sources.reading.spool import Spool, hashed_table
from pipeline_cli.sources.sql.errors import failed_query, refuse_repeated_names
from pipeline_cli.sources.sql.sqlite_tables import identifier

_SIGNATURE = b"SQLite format 3\0"
# Rows are turned into columns about this many bytes at a time. As Python's objects, they take ten times as much.
_BLOCK_BYTES = 2**20
# Few, since each may hold a photo.
_ROWS_FETCHED = 32
# A long query lets Python see Ctrl-C after so many of SQLite's instructions.
_INSTRUCTIONS_PER_PAUSE = 10**6


def is_sqlite_file(path: str) -> bool:
    with contextlib.suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return file.read(len(_SIGNATURE)) == _SIGNATURE
    return False


@contextlib.contextmanager
def opened(file: str) -> Iterator[sqlite3.Connection]:
    """A connection that can only read. Raises SpecError, also for a query that fails within."""
    if not os.path.isfile(file):
        hint = "sqlite:///shop.db lies beside the spec. A path from the root has four slashes."
        raise SpecError("no-files", f"there is no file {shown_path(file)}", hint, ("url",))
    try:
        with contextlib.closing(sqlite3.connect(f"{Path(file).absolute().as_uri()}?mode=ro", uri=True)) as database:
            database.set_progress_handler(lambda: 0, _INSTRUCTIONS_PER_PAUSE)
            yield database
    except sqlite3.Error as error:
        code = getattr(error, "sqlite_errorname", "")
        if code == "SQLITE_INTERRUPT":
            raise KeyboardInterrupt from None
        if code.startswith(("SQLITE_NOTADB", "SQLITE_CORRUPT", "SQLITE_CANTOPEN", "SQLITE_BUSY")):
            raise SpecError("unreadable-file", f"{shown_path(file)} cannot be read: {error}", at=("url",)) from None
        raise failed_query(str(error)) from None


def read_sqlite(file: str, subquery: str, declared: Mapping[str, DeclaredColumn], context: ReadContext) -> Table:
    """Declared dates are left as text. Raises SpecError, PipeError or OSError."""
    place = f"the sorted rows of {shown_path(file)}"
    as_text = {name: Field("string") for name, field in context.expected.items() if field.kind == DATE}
    context = replace(context, expected={**context.expected, **as_text})

    def read(kinds: Mapping[str, CellKind]) -> Iterator[Chunk]:
        present = {name: column for name, column in declared.items() if name in names}
        tabulator, numbers = JsonTabulator(present, context, kinds), itertools.count(1)
        for block in spool.blocks():
            records = {next(numbers): dict(zip(names, row, strict=True)) for row in _rows_in(block)}
            chunk = tabulator.chunk(0, place, records)
            yield replace(chunk, columns={name: _as_double(cells) for name, cells in chunk.columns.items()})
        hint = "Declare its type under `columns`, or convert it in the query, as with NULLIF(x, '')."
        yield Chunk.of_diagnostics(0, *(replace(warning, hint=hint) for warning in tabulator.warnings()))

    with Spool(context.store) as spool:
        with opened(file) as database:
            names = _column_names(database, subquery)
            _spool_rows(_sorted_rows(database, subquery, names), spool)
        table = hashed_table(TransientStore.on_disk_of(context.store), "", place, [place], read)
    check_fault_count(len(table.faults), table.length, context, table.faults)
    return table


def _column_names(database: sqlite3.Connection, subquery: str) -> list[str]:
    names = [column[0] for column in database.execute(f"SELECT * FROM {subquery} LIMIT 0").description]
    # In a subquery, SQLite renames a second `id`, or `ID`, to `id:1`.
    by_case = {name.lower(): name for name in names}
    refuse_repeated_names(by_case.get(re.sub(r":\d+$", "", name).lower(), name) for name in names)
    return names


def _sorted_rows(database: sqlite3.Connection, subquery: str, names: list[str]) -> sqlite3.Cursor:
    """SQLite sorts on disk where it must. Rows tie only if they are the same: 'a' is not 'A', nor 1 the same as 1.0."""
    columns = list(map(identifier, names))
    terms = [*(f"{column} COLLATE BINARY" for column in columns), *(f"typeof({column})" for column in columns)]
    order = ", ".join(terms[: database.getlimit(sqlite3.SQLITE_LIMIT_COLUMN)])
    return database.execute(f"SELECT * FROM {subquery} ORDER BY {order}")


def _spool_rows(cursor: sqlite3.Cursor, spool: Spool) -> None:
    block = bytearray()
    while rows := cursor.fetchmany(_ROWS_FETCHED):
        block += pickle.dumps(rows, 5)
        if len(block) >= _BLOCK_BYTES:
            spool.append(bytes(block))
            block.clear()
    spool.append(bytes(block))


def _rows_in(block: bytes) -> Iterator[tuple[object, ...]]:
    stream = io.BytesIO(block)
    while stream.tell() < len(block):
        yield from pickle.load(stream)


def _as_double(cells: Cells) -> Cells:
    """SQLite's REAL has 64 bits, unless the spec declares another type."""
    is_real = cells.kind.base == "float" and not cells.kind.dtype
    return replace(cells, kind=replace(cells.kind, dtype="float64")) if is_real else cells
