"""Asks a PostgreSQL server for a query's rows, which ADBC's driver gives as Arrow batches."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Collection, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from pipeline_cli.core.database_urls import POSTGRESQL, escaped, passwords_in, with_passwords
from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.wording import install_hint
from pipeline_cli.io.tables.table import Table
from pipeline_cli.sources.base import ReadContext
from pipeline_cli.sources.sql.arrow_rows import table_of_batches
from pipeline_cli.sources.sql.errors import failed_query, refuse_repeated_names, unreadable_column

# Seconds. By itself, the driver waits for minutes on a host that drops what it is sent.
_CONNECT_TIMEOUT = 10
# The server refuses any write, and the transaction is never committed. Text has one spelling on every server.
_BEFORE_QUERY = (
    "BEGIN READ ONLY",
    "SET LOCAL client_encoding = 'UTF8'",
    "SET LOCAL DateStyle = 'ISO'",
)
# The types that the driver gives right as they are. The server turns any other into text, as `psql` shows it.
_AS_GIVEN = frozenset("bool bytea date float4 float8 int2 int4 int8 numeric text timestamp timestamptz varchar".split())
_AS_GIVEN_IN_ARRAYS = _AS_GIVEN - {"date", "numeric", "timestamp", "timestamptz"}
_CONVERSIONS = {
    "money": "{}::numeric",
    "oid": "{}::int8",
    "interval": "extract(epoch FROM {})::float8",
    # A cast to text would add /32 to a host's address.
    "inet": "abbrev({})",
    "_inet": "{}::text::text[]",
    "_numeric": "{}::float8[]",
    "_money": "{}::numeric[]::float8[]",
}


def read_postgresql(url: str, subquery: str, as_text: Collection[str], context: ReadContext) -> Table:
    """`as_text` are columns to give as text, whatever their types. Raises SpecError, PipeError or OSError."""
    with _connected(url) as cursor:
        with _reporting_failure():
            for statement in _BEFORE_QUERY:
                cursor.execute(statement)
            schema = cursor.adbc_execute_schema(f"SELECT * FROM {subquery} AS given")
        refuse_repeated_names(schema.names)
        return table_of_batches(_batches(cursor, subquery, schema), "the query's rows", as_text, context.store)


@contextlib.contextmanager
def _connected(url: str) -> Iterator[Any]:
    try:
        from adbc_driver_postgresql import dbapi
    except ImportError:
        message = "PostgreSQL needs adbc-driver-postgresql, which is not installed"
        raise SpecError("missing-library", message, install_hint("sql"), ("url",)) from None
    address = with_passwords(POSTGRESQL.sub("postgresql://", url, count=1), escaped)
    if "connect_timeout=" not in address and "PGCONNECT_TIMEOUT" not in os.environ:
        address += f"{'&' if '?' in address else '?'}connect_timeout={_CONNECT_TIMEOUT}"
    try:
        connection = dbapi.connect(address, autocommit=True)
    except dbapi.Error as error:
        cause = _cause(error)
        # The driver quotes a URL that it cannot parse.
        for password in filter(None, passwords_in(address)):
            cause = cause.replace(password, "***")
        hint = "Give it as ${VAR} in the URL, in PGPASSWORD or in ~/.pgpass." if "no password" in cause else None
        raise SpecError("network-error", f"cannot connect to PostgreSQL: {cause}", hint, ("url",)) from None
    with connection, connection.cursor() as cursor:
        yield cursor


@contextlib.contextmanager
def _reporting_failure() -> Iterator[None]:
    from adbc_driver_manager import Error

    try:
        yield
    except (Error, pa.ArrowException, OSError) as error:
        raise failed_query(_cause(error)) from None


def _cause(error: Exception) -> str:
    """The server's own words, without the driver's, and without lines that quote the query as it was wrapped."""
    text = re.split(r"\n+Query was:|\.? SQLSTATE:", str(error))[0]
    text = re.sub(r"(?s)^.*?(ERROR: |Failed to connect: )|\nLINE \d+:[^\n]*\n *\^", "", text)
    return " ".join(text.split())


def _batches(cursor: Any, subquery: str, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    aliases = [f"c{number}" for number in range(len(schema))]
    columns = [_conversion(field).format(alias) for field, alias in zip(schema, aliases, strict=True)]
    # The driver would give an array of several dimensions as a flat one.
    arrays = {field.name: alias for field, alias in zip(schema, aliases, strict=True) if pa.types.is_list(field.type)}
    columns += [f"array_ndims({alias})" for alias in arrays.values()]
    with _reporting_failure():
        cursor.execute(f"SELECT {', '.join(columns)} FROM {subquery} AS given({', '.join(aliases)})")
        for batch in cursor.fetch_record_batch():
            for name, ranks in zip(arrays, batch.columns[len(schema) :], strict=True):
                if (pc.max(ranks).as_py() or 1) > 1:
                    hint = "Flatten it, as with ARRAY(SELECT unnest(x)), and give it its shape in a `map`."
                    raise unreadable_column(name, "holds arrays of several dimensions", hint)
            yield pa.record_batch(batch.columns[: len(schema)], names=schema.names)


def _conversion(field: pa.Field) -> str:
    """The SQL that selects a column of this type, with {} for its name."""
    name = field.metadata[b"POSTGRESQL:type"].decode()
    if name in _CONVERSIONS:
        return _CONVERSIONS[name]
    if pa.types.is_list(field.type):
        return "{}" if name.removeprefix("_") in _AS_GIVEN_IN_ARRAYS else "{}::text[]"
    return "{}" if name in _AS_GIVEN else "{}::text"
