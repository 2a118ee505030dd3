"""The `sql` source: its options, and which database answers."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Annotated, Literal

from pydantic import field_validator

from pipeline_cli.core.database_urls import POSTGRESQL, sqlite_file
from pipeline_cli.core.diagnostics import SpecError, refusal
from pipeline_cli.core.fields import Schema
from pipeline_cli.core.markers import DatabaseUrl
from pipeline_cli.core.options import invalid, option
from pipeline_cli.core.variables import KEEPING_REFERENCE, Reference, with_values
from pipeline_cli.core.wording import error_text
from pipeline_cli.io.store.fingerprints import digest
from pipeline_cli.io.tables.table import Table
from pipeline_cli.sources.base import ReadContext
from pipeline_cli.sources.reading.dates import dates_to_read, with_dates
from pipeline_cli.sources.reading.declared import DeclaredColumn, check_present
from pipeline_cli.sources.reading.reshaping import ReshapingSource

# Text in quotes and comments, in which a semicolon ends nothing, or else any one character.
_TOKEN = re.compile(r"""(?P<comment>--[^\n]*|/\*.*?\*/)|'[^']*'|"[^"]*"|(\$\w*\$).*?\2|\S""", re.DOTALL)
_URL_HINT = "Write sqlite:///shop.db, or postgresql://user@host/database."


class Sql(ReshapingSource):
    r"""The rows of a query, on SQLite or PostgreSQL. It only reads, and asks again each time that the data is opened.

    PostgreSQL needs the extra `sql`. `pipe init shop.db --target returned` writes a spec for a SQLite file, with the
    largest table that has the target.

    - **Fresh rows:** the rows wait on the store's disk until the process ends. While they stay the same, whatever was
      stored of them is used again. Locks and runs go by the rows too, so the database may move, and its other tables
      may change.
    - **Order:** rows are sorted by their columns from left to right, with NULL first, whatever `ORDER BY` says. So
      splits and epochs depend only on which rows there are. Put the id or the time first. A message numbers a
      PostgreSQL row as the query gave it, and a SQLite row in the sorted order.
    - **Several processes:** each asks for itself. On a table that is being written to, bound the query so that all get
      the same rows.
    - **Only reading:** a SQLite file is opened read-only, and PostgreSQL answers in a read-only transaction. A function
      that acts outside the transaction, such as `dblink`, is held back only by the role's rights.
    - **Passwords:** a password is left out of runs, locks and messages, and `${VAR}` is saved as it is written. If the
      URL has none, as a run's may, it comes from `PGPASSWORD` or `~/.pgpass`. A run that was trained on a server's rows
      is closed to other users.

    ### Types in a database

    A SQLite column may hold values of any type, so it is typed from all of them, as `int64`, `float64`, text or bytes.
    Numbers among text give the warning `mixed-column`. PostgreSQL's types are read as follows:

    - Integers, floats, `boolean`, text and `bytea` keep their type. NULL is a missing value, so integers with NULLs are
      floats, and booleans with NULLs are text. A `bigint` with NULLs and a value past 2^53 is text, since a float would
      round it.
    - `numeric` and `money` are `float64`. If no value has decimals, they are `int64`, or text if that cannot hold them.
    - `date`, `timestamp` and `timestamptz` are dates in whole seconds, on UTC's calendar. `columns: {placed_at: {dtype:
      date, timezone: Europe/Paris}}` gives another zone, and `default` fills NULLs. `infinity` is refused.
    - `interval` is seconds, as `float64`.
    - An array is a list. One of several dimensions is refused.
    - `uuid`, `json`, `time`, an enum and all others are text, as `psql` shows them.

    ### A database as new data

    New data for a run is any table file, or a SQLite file. The query of training often picks the labelled rows, so
    `predict` and `evaluate` do not simply repeat it. They print the query that they ask.

    - For `new.db`, if the run's query only picks columns and rows of one table, they read all rows of that table, or
      else of the only one with the needed columns.
    - If the query computes or renames columns, they repeat it. It is refused if it may leave rows out, as with `WHERE`
      or `JOIN`.
    - `new.db#orders` reads all rows of that table or view.
    - `new.db --set source.query="SELECT ..."` asks that query.

    `row` counts the sorted rows, so join predictions back by their last columns: the table's primary key, or else the
    split's `key`, or else `rowid`. Of a query, only the split's `key` is passed on. `--keep` names other columns in
    their place.

    A PostgreSQL URL is refused as new data. Export the rows with this command. Its `t` and `f` are read as booleans
    where the run has booleans.

    ```sh
    psql URL -c "\copy (SELECT ...) TO 'new.csv' CSV HEADER"
    ```
    """

    type: Literal["sql"]
    url: Annotated[str, KEEPING_REFERENCE, DatabaseUrl()] = option(
        "`sqlite:///shop.db`, from the spec's folder, or `postgresql://user@host/database`. No password is saved."
    )
    query: str = option("One SELECT, which may begin with WITH.", pattern=r"\S")
    columns: dict[str, DeclaredColumn] = option("Dates, as in {day: date}. For SQLite, also types and defaults.", {})

    @field_validator("url")
    @classmethod
    def _is_known_database(cls, url: str) -> str:
        value = url.value if isinstance(url, Reference) else url
        if not (sqlite_file(value) or POSTGRESQL.match(value) or (isinstance(url, Reference) and url.unset)):
            raise invalid("this is not the URL of a SQLite file or of a PostgreSQL database", _URL_HINT)
        return url

    def known_fields(self) -> Schema:
        return Schema({name: column.field for name, column in self.columns.items()}, open=True)

    def databases(self) -> list[str]:
        return [sqlite_file(self.url) or "postgresql://"]

    def read_table(self, context: ReadContext) -> Table:
        dates = dates_to_read(self.columns, context)
        try:
            table = self._ask(with_values(self.url), dates, context)
        except OSError as error:
            hint = "Point PIPE_CACHE_DIR at a disk with room."
            raise refusal("limit-exceeded", f"the rows cannot be kept: {error_text(error)}", hint=hint) from None
        if not (table.length or table.faults):
            raise SpecError("empty-dataset", "the query gives no rows", at=("query",))
        if table.length and not context.expected:
            check_present(self.columns, table.fields, "query")
        return with_dates(replace(table, key=digest("sql", table.content_hash)), dates, context)

    def _ask(self, url: str, dates: dict[str, DeclaredColumn], context: ReadContext) -> Table:
        query = as_subquery(self.query)
        if file := sqlite_file(url):
            from pipeline_cli.sources.sql.sqlite import read_sqlite

            return read_sqlite(file, query, self.columns | dates, context)
        from pipeline_cli.sources.sql.postgresql import read_postgresql

        for name, column in self.columns.items():
            if column.dtype != "date":
                message = "PostgreSQL has its own types, so only a date can be declared"
                raise SpecError("invalid-value", message, "Change a type in the query.", ("columns", name))
        as_text = {*self.columns, *(name for name, field in context.expected.items() if field.is_text)}
        return read_postgresql(url, query, as_text, context)


def as_subquery(query: str) -> str:
    """In brackets, where no database takes a statement that writes, or a second one."""
    tokens = [token for token in _TOKEN.finditer(query) if not token["comment"]]
    while tokens and tokens[-1][0] == ";":
        query = query[: tokens.pop().start()]
    return f"(\n{query}\n)"
