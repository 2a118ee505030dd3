"""Reads a program's records, which come as dicts or as columns, into a table in memory."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from pipeline_cli.core.diagnostics import Diagnostic, PipeError, refusal
from pipeline_cli.core.wording import alternatives
from pipeline_cli.io.tables.table import Origins, Table
from pipeline_cli.learning.predicting.values import ABSENT, BadValue, ValueReader

# More bad records than this would bury the first.
MOST_FAULTS_SHOWN = 20


@dataclass(frozen=True)
class RecordDiagnostic(Diagnostic):
    """An error in one of a program's records. Its `line` is the record's number too."""

    # From 1, as in the column `row`.
    record: int = 0
    # None where the error cannot be put down to one field.
    field: str | None = None


class Records(Protocol):
    """New data in memory. It may be several inputs end to end, each with its own count of its records."""

    # What messages call it, in the place of a file's name.
    @property
    def name(self) -> str: ...

    # How many records each input has.
    @property
    def sizes(self) -> Sequence[int]: ...

    def keys(self) -> Iterable[str]:
        """The names of its fields, without nested ones."""

    def values(self, name: str) -> Sequence[Any] | np.ndarray | None:
        """Each record's value, or ABSENT. None if no record has the field."""


class Dicts:
    """Inputs that are each a list of dicts. A nested key is the field `outer.inner`."""

    name = "records"

    def __init__(self, inputs: Sequence[Sequence[Any]]) -> None:
        """Raises PipeError for a record that is no dict."""
        self.sizes = list(map(len, inputs))
        self._records = [record for records in inputs for record in records]
        for number, record in enumerate(self._records, 1):
            if type(record) is not dict and not isinstance(record, Mapping):
                message = f"a record should be a dict, but this is of the type {type(record).__name__}"
                raise PipeError(RecordDiagnostic("bad-row", message, self.name, number, record=number))

    def keys(self) -> Iterable[str]:
        return map(str, dict.fromkeys(key for record in self._records for key in record))

    def values(self, name: str) -> list[Any] | None:
        if "." in name:
            values = [_nested_value(record, name) for record in self._records]
        else:
            values = [record.get(name, ABSENT) for record in self._records]
        return values if any(value is not ABSENT for value in values) else None


def _nested_value(record: Mapping[str, Any], name: str) -> Any:
    if name in record:
        return record[name]
    for dot in re.finditer(r"\.", name):
        inner = record.get(name[: dot.start()], ABSENT)
        if inner is None:
            return None
        if isinstance(inner, Mapping):
            return _nested_value(inner, name[dot.end() :])
    return ABSENT


def table_of(
    records: Records,
    readers: Mapping[str, ValueReader],
    required: Collection[str],
    defaults: Mapping[str, Any],
    *,
    tolerant: bool,
) -> Table:
    """With those of the readers' fields that the records have.

    Records that do not fit are its faults if it is `tolerant`. Or else it raises PipeError.
    """
    length, where = sum(records.sizes), records.name
    if not length:
        raise refusal("empty-dataset", "there are no records", where)
    numbers = np.array([number for size in records.sizes for number in range(1, size + 1)])
    fields, columns, causes = {}, {}, dict[int, tuple[str, str, BadValue]]()

    def fault(row: int, code: str, name: str, bad: BadValue) -> RecordDiagnostic:
        number = int(numbers[row])
        return RecordDiagnostic(code, str(bad), where, number, hint=bad.hint, record=number, field=name)

    for name, reader in readers.items():
        values = records.values(name)
        if values is None and name in defaults:
            values = [defaults[name]] * length
        elif values is None and name in required:
            hint = alternatives(name, records.keys(), "it has")
            lacking = BadValue(f"the input lacks '{name}', which the run needs", hint)
            raise PipeError(fault(0, "unknown-field", name, lacking))
        elif values is None:
            continue
        fields[name], columns[name], unfit = reader.read(values)
        for row, bad in unfit.items():
            causes.setdefault(row, ("unknown-field" if values[row] is ABSENT else "bad-value", name, bad))
    rows = sorted(causes)[: None if tolerant else MOST_FAULTS_SHOWN]
    faults = {row: fault(row, *causes[row]) for row in rows}
    if faults and not tolerant:
        raise PipeError(*faults.values())
    return Table(fields, columns, length, "", Origins([where], [length], numbers)).without(faults)


def about_records(error: PipeError, where: str, names: Collection[str]) -> PipeError:
    """Each diagnostic that is at one of the records becomes a RecordDiagnostic, of the first field that it names."""

    def placed(found: Diagnostic) -> Diagnostic:
        if isinstance(found, RecordDiagnostic) or found.file != where or found.line is None:
            return found
        places = {place: name for name in names if (place := found.message.find(f"'{name}'")) >= 0}
        return record_diagnostic(found, found.line, places[min(places)] if places else None)

    return PipeError(*map(placed, error.diagnostics))


def record_diagnostic(found: Diagnostic, number: int, field: str | None) -> RecordDiagnostic:
    return RecordDiagnostic(**vars(replace(found, line=number)), record=number, field=field)
