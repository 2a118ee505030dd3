"""Reads a data set by position, a record at a time, as PyTorch's loader does.

Its fields are typed from a few records, and every record is then held to them. Planning reads no more, unless it asks
for a whole column, as `split.stratify` and `normalize` do.
"""

from __future__ import annotations

import bisect
import contextlib
import functools
import itertools
import secrets
import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pipeline_cli.core.diagnostics import Diagnostic, PipeError, notices
from pipeline_cli.core.fields import FLOAT32_WHOLE, UNLABELLED, Field, shape_text
from pipeline_cli.core.kinds import BYTES, VALUE
from pipeline_cli.core.wording import quoted
from pipeline_cli.io.tables.cells import spelling
from pipeline_cli.io.tables.columns import Column, Dense, Text, objects, to_label
from pipeline_cli.io.tables.hashing import hash_values
from pipeline_cli.io.tables.table import Origins, Scan, Table, at_index
from pipeline_cli.io.tables.tensors import serialize
from pipeline_cli.sources.base import ReadContext
from pipeline_cli.sources.json.records import Record
from pipeline_cli.sources.objects.splits import common_fields, positions_by_split
from pipeline_cli.sources.objects.tables import NOT_A_RECORD_HINT, as_record, object_array, table_of_records
from pipeline_cli.sources.reading.parallel import in_threads
from pipeline_cli.steps.computed.user_code import USER_FAILURES, describe_failure
from pipeline_cli.steps.kernels import RecordError

# The records of each split that tell the fields' types: the first few, and some spread up to the last.
_FIRST_SAMPLED = 3
_SPREAD_SAMPLED = 5
# A pass for one column also keeps those whose values are at most this long, so that they need no pass of their own.
_SHORT_TEXT_BYTES = 256
# Records that one thread reads at a time, in such a pass.
_RECORDS_AT_ONCE = 64
# A scan reads up to so many records again, to find the fields that a data set augments at random.
_RECORDS_READ_TWICE = 256
# By dtype, the classes of the numbers up to FLOAT32_WHOLE that it takes as they are.
_SMALL_NUMBERS: dict[str | None, tuple[type, ...]] = {"int64": (int,), "float32": (int, float), "float64": (int, float)}
_DECLARE_HINT = (
    "Types and shapes come from a few records. Declare wider ones, as in "
    '{"source": {"columns": {"x": {"dtype": "float32", "shape": [None]}}}}.'
)


@dataclass(frozen=True)
class Part:
    """One split's data set."""

    # What messages call it.
    name: str
    records: Any
    is_thread_safe: bool = False
    # Gives the same records with at least these fields, where that is cheaper than all of them.
    narrowed: Callable[[Collection[str]], Any] | None = None


class SequenceReader:
    """Gives the table of some data sets, and reads their records whenever they are asked for."""

    def __init__(self, parts: Mapping[str, Part], names: Sequence[str] | None, context: ReadContext) -> None:
        """`parts` are by split. `names` are those of a tuple's items."""
        self._parts, self._names, self._context = list(parts.values()), names, context
        self._sizes = {split: len(part.records) for split, part in parts.items()}
        self._firsts = list(itertools.accumulate(self._sizes.values(), initial=0))
        self._fields: dict[str, Field] = {}
        # A sound record, whose values stand in a column for those of records that are skipped.
        self._example: Record = {}
        # The columns that passes have read, and those of them that planning has used.
        self._gathered: dict[str, np.ndarray] = {}
        self._used: set[str] = set()
        self._warned_of: set[str] = set()
        # One lock for all splits, since they are often views of one data set.
        self._turn, self._gathering = threading.Lock(), threading.Lock()

    def table(self, settle: Callable[[dict[str, Field]], dict[str, Field]]) -> Table:
        """`settle` is given the fields that the samples show, and gives those to read. Raises PipeError."""
        samples = {part.name: self._sample(part) for part in self._parts if len(part.records)}
        tables = {name: table_of_records(records, name, self._context) for name, records in samples.items()}
        seen = common_fields(tables)
        self._fields = settle(seen)
        self._warned_of = {name for records in samples.values() for it in records for name in it} - self._fields.keys()
        singles = {name: field for name, field in self._fields.items() if not field.shape}
        for record, (name, field) in itertools.product(next(iter(samples.values())), singles.items()):
            with contextlib.suppress(ValueError):
                self._example.setdefault(name, _conformed(name, record.get(name), field)[()])
        columns = {
            name: (_LazyText if field.is_text else _LazyDense)(functools.partial(self._column, name))
            for name, field in singles.items()
        }
        origins = Origins([part.name for part in self._parts], list(self._sizes.values()))
        splits = positions_by_split(self._sizes)
        table = Table(self._fields, columns, self._firsts[-1], secrets.token_hex(16), origins, splits)
        table = replace(table, fetch=self.fetch, scan=functools.cache(self._scan))
        # A sample's rows are not the data set's.
        return replace(table, remarks=[replace(it, line=None) for sample in tables.values() for it in sample.remarks])

    def _sample(self, part: Part) -> list[Record]:
        """A bad record is passed over here, and reported when its turn comes."""
        last = len(part.records) - 1
        spread = np.linspace(0, last, _SPREAD_SAMPLED + 1).astype(int).tolist()
        records, faults = [], []
        for index in sorted({*range(min(_FIRST_SAMPLED, last)), *spread}):
            try:
                record = self._record(part.records, index)
                # The data set may write its next record into the same arrays.
                records.append({name: it.copy() if isinstance(it, np.ndarray) else it for name, it in record.items()})
            except RecordError as bad:
                faults.append(at_index(Diagnostic(str(bad.code), bad.message, part.name, index + 1, hint=bad.hint)))
        if not records:
            raise PipeError(faults[0])
        return records

    def _record(self, records: Any, index: int) -> Record:
        try:
            item = records[index]
        except USER_FAILURES as error:
            raise RecordError(f"reading it raised {describe_failure(error)}", "bad-record") from None
        try:
            return as_record(item, self._names)
        except ValueError as error:
            raise RecordError(str(error), "bad-row", None if isinstance(item, Mapping) else NOT_A_RECORD_HINT) from None

    def _read(self, position: int, names: Collection[str], views: Sequence[Any] | None = None) -> Record:
        number = bisect.bisect_right(self._firsts, position) - 1
        part = self._parts[number]
        # Values are copied within the turn, since the next call may overwrite them.
        with contextlib.nullcontext() if part.is_thread_safe else self._turn:
            record = self._record(views[number] if views else part.records, position - self._firsts[number])
            try:
                values = {name: _conformed(name, record.get(name), self._fields[name]) for name in names}
            except ValueError as error:
                raise RecordError(str(error), "bad-value", _DECLARE_HINT) from None
        for name in record.keys() - self._fields.keys():
            if record[name] is not None:
                message = f"'{name}' is left out, since no sampled record has it. Declare it in the source's `columns`."
                self._warn(name, position, message)
        return values

    def fetch(self, position: int, names: Collection[str]) -> Record:
        """These fields of a record, as arrays of their own. Raises RecordError."""
        values = self._read(position, names)
        for name in self._used.intersection(names):
            now, planned = values[name][()], self._gathered[name][position]
            if now != planned and (now == now or planned == planned):  # NaN differs from itself.
                before, after = quoted(to_label(planned)), quoted(to_label(now))
                change = f"'{name}' was {before} when its column was read, and is now {after}"
                self._warn(name, position, f"{change}. Splits, filters and fitted values go by the first reading.")
        return values

    def _warn(self, name: str, position: int, message: str) -> None:
        if name not in self._warned_of:
            self._warned_of.add(name)
            notices.warning("warning: %s: %s", self._place(position), message)

    def _place(self, position: int) -> str:
        number = bisect.bisect_right(self._firsts, position) - 1
        return f"{self._parts[number].name}[{position - self._firsts[number]}]"

    def _column(self, name: str) -> Column:
        with self._gathering:
            if name not in self._gathered:
                small = [key for key, value in self._example.items() if self._is_small(key, value)]
                self._gather(name, [key for key in dict.fromkeys([name, *small]) if key not in self._gathered])
            self._used = self._used | {name}
        values = self._gathered[name]
        return Text.of(values) if self._fields[name].is_text else Dense(values)

    def _scan(self) -> Scan:
        """Keeps only a hash of each array, so that memory stays flat. Raises PipeError unless faults are tolerated."""
        notices.info("Reading every record once, to check and hash it")
        length, names = self._firsts[-1], [name for name, field in self._fields.items() if field.shape]
        # A value that cannot be known has its position for a hash, and so is no other record's twin.
        hashes = {name: np.arange(length, dtype=np.uint64) for name in names}
        faults, varying = [], set[str]()
        for position in range(length):
            try:
                values = self._read(position, self._fields)
                for name in names:
                    hashes[name][position] = _hash(values[name], self._fields[name])
                if names and position % (length // _RECORDS_READ_TWICE + 1) == 0:
                    again = self._read(position, names)
                    varying |= {it for it in names if _hash(again[it], self._fields[it]) != hashes[it][position]}
            except RecordError as bad:
                faults.append(Diagnostic(str(bad.code), bad.message, self._place(position), hint=bad.hint))
                if not self._context.tolerant:
                    raise PipeError(faults[0]) from None
        for name in sorted(varying):
            hashes[name] = np.arange(length, dtype=np.uint64)
            unseen = "so no lock, resume or search for copies can see its values"
            notices.warning("warning: '%s' differs from one reading to the next, %s.", name, unseen)
        return Scan(hashes, faults)

    def _is_small(self, name: str, example: Any) -> bool:
        return not isinstance(example, bytes) or (
            self._fields[name].kind != BYTES and len(example) <= _SHORT_TEXT_BYTES
        )

    def _gather(self, wanted: str, names: list[str]) -> None:
        """Reads every record once, for these columns."""
        notices.info("Reading every record once for the column '%s'", wanted)
        length, views = self._firsts[-1], [it.narrowed(names) if it.narrowed else it.records for it in self._parts]
        columns = {name: np.empty(length, self._fields[name].array_type) for name in names}

        def read(start: int) -> None:
            for position in range(start, min(start + _RECORDS_AT_ONCE, length)):
                try:
                    values = {name: it[()] for name, it in self._read(position, names, views).items()}
                except RecordError as bad:
                    if not self._context.tolerant:
                        raise PipeError(
                            Diagnostic(str(bad.code), bad.message, self._place(position), hint=bad.hint)
                        ) from None
                    values = self._example
                for name, column in columns.items():
                    column[position] = values.get(name, self._fields[name].placeholder()[()])

        each = in_threads if all(part.is_thread_safe for part in self._parts) else map
        list(each(read, range(0, length, _RECORDS_AT_ONCE)))
        self._gathered |= columns


class _Lazy:
    """Becomes the column that `load` gives, when anything is first asked of it."""

    def __init__(self, load: Callable[[], Column]) -> None:
        self._load = load

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("__"):
            vars(self).update(vars(self._load()))
        return object.__getattribute__(self, name)


class _LazyDense(_Lazy, Dense):
    pass


class _LazyText(_Lazy, Text):
    pass


def _hash(array: np.ndarray, field: Field) -> np.uint64:
    """The same as the value has in a file's column."""
    column: Column
    if not field.is_static:
        column = Text.of([serialize(array)])
    elif field.is_text:
        column = Text.of(array.flat, (1, *array.shape))
    else:
        column = Dense(array[None])
    return np.uint64(hash_values(column, np.zeros(1, np.int64), 1)[0])


def _conformed(name: str, value: Any, field: Field) -> np.ndarray:
    """A new array with the value as the field holds it. Raises ValueError if that would change it."""
    shape = field.shape or ()
    # Most values are small single numbers, for which the checks below would cost more than reading the record.
    if (
        not shape
        and type(value) in _SMALL_NUMBERS.get(field.dtype, ())
        and abs(value) <= FLOAT32_WHOLE
        and not field.zone
    ):
        return np.array(value, field.dtype)
    if field.class_names and not shape and (value is None or np.any(value != value)):
        return np.array(UNLABELLED)
    if field.kind not in (VALUE, BYTES):
        array = object_array(name, value, field)
    elif shape[:1] == (None,) and (value is None or (isinstance(value, list) and not value)):
        return field.placeholder()[:0]
    elif field.is_text:
        array = _as_text(name, value)
    else:
        array = _as_numbers(name, value, field)
    if not shape and array.shape == (1,):
        return array.reshape(())
    if array.shape != shape and (
        array.ndim != len(shape) or any(size not in (None, own) for size, own in zip(shape, array.shape, strict=True))
    ):
        raise ValueError(f"'{name}' has the shape {list(array.shape)} here, not {shape_text(shape)}")
    return array


def _as_text(name: str, value: Any) -> np.ndarray:
    array = np.array(value, object)
    if not all(isinstance(item, str | bytes | int | float | None) for item in array.flat):
        raise ValueError(f"'{name}' is {quoted(value)} here, not text")
    return objects(list(map(spelling, array.flat))).reshape(array.shape)


def _as_numbers(name: str, value: Any, field: Field) -> np.ndarray:
    if value is None and (field.shape or not field.is_float):
        raise ValueError(f"'{name}' is missing here, and {field} has no missing value")
    try:
        given = np.asarray(value)
        # Among Python's numbers, None is a missing one.
        given = given.astype(np.float64) if given.dtype == object else given
    except (ValueError, TypeError):
        given = np.array("")
    if given.dtype.kind not in "biuf":
        raise ValueError(f"'{name}' is {quoted(value)} here, not {field}")
    if given.dtype == field.dtype:
        return given.copy()
    with np.errstate(all="ignore"):
        array = given.astype(str(field.dtype))
        is_changed = array != given
        if field.is_float:
            is_changed = (np.abs(given) > FLOAT32_WHOLE) & (array != np.floor(given))
    if is_changed.any():
        raise ValueError(f"'{name}' has {given[is_changed][0]} here, which {field.dtype} cannot hold")
    return array
