"""Reads iterables of records, such as generators, once and in flat memory, into a table in the store.

A column's type is known only once all of its values are, and an iterable cannot be asked twice. So its records are
first written to a spool as they come. The hash of the spool is the table's key: while a function gives the same
records, all that was stored of them stays good, and processes that load at once share one entry.
"""

from __future__ import annotations

import copy
import io
import os
import pickle
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pipeline_cli.core import limits
from pipeline_cli.core.diagnostics import Diagnostic, PipeError, notices, refusal
from pipeline_cli.core.fields import Field
from pipeline_cli.core.wording import counted, error_text, size_text
from pipeline_cli.io.store.entries import FORMAT_VERSION
from pipeline_cli.io.store.fingerprints import digest, library_versions
from pipeline_cli.io.store.store import Store
from pipeline_cli.io.store.transient import TransientStore
from pipeline_cli.io.tables.assembly import Chunk
from pipeline_cli.io.tables.cells import CellKind
from pipeline_cli.io.tables.table import Table
from pipeline_cli.sources.base import ReadContext, check_fault_count
from pipeline_cli.sources.json.records import ExcessKeys, Record
from pipeline_cli.sources.objects.sequences import Part
from pipeline_cli.sources.objects.splits import positions_by_split
from pipeline_cli.sources.objects.tables import NOT_A_RECORD_HINT, ObjectTabulator, as_record
from pipeline_cli.sources.objects.values import JSON_SCALARS, object_type_of
from pipeline_cli.sources.reading.spool import Spool, hashed_table
from pipeline_cli.steps.computed.user_code import USER_FAILURES, describe_failure

# Records are turned into columns so many at a time, or fewer if they have this many bytes.
_BLOCK_RECORDS = 2**14
_BLOCK_BYTES = 2**23
# With the store off, an iterable may give this many bytes, so that an endless one is still refused.
_MOST_BYTES_UNSTORED = 10**9
# Seconds. A reading that takes longer says how far it has come, and again whenever its time has doubled.
_FIRST_NOTICE_SECONDS = 10


def is_stream(records: Any) -> bool:
    """Whether it can be iterated, but not read by position."""
    # PyTorch's may have a length, and inherits a `__getitem__` that only fails.
    if any(it.__name__ == "IterableDataset" for it in type(records).__mro__):
        return True
    is_indexed = hasattr(records, "__len__") and hasattr(records, "__getitem__")
    # A set's order differs from one process to the next.
    return hasattr(records, "__iter__") and not is_indexed and not isinstance(records, set | frozenset)


def table_of_streams(parts: Mapping[str, Part], names: Sequence[str] | None, context: ReadContext) -> Table:
    """`parts` are by split. Raises PipeError if one fails, or gives more than the store may hold."""
    first = next(iter(parts.values())).name
    try:
        with Spool(context.store) as spool:
            reader = _StreamReader(list(parts.values()), names, context, spool)
            reader.drain()
            table = reader.table()
    except OSError as error:
        hint = "If it never ends, cut it with itertools.islice. Else point PIPE_CACHE_DIR at a disk with room."
        raise refusal("limit-exceeded", f"the records cannot be kept: {error_text(error)}", first, hint=hint) from None
    except ExcessKeys:
        message = f"the records have over {limits.JSON_RARE_KEYS:,} keys that few of them share"
        raise refusal("limit-exceeded", message, first, hint='Give an id as a value, as in {"id": "a17"}.') from None
    assert table.origins is not None
    return replace(table, splits=positions_by_split(dict(zip(parts, table.origins.sizes, strict=True))))


class _StreamReader:
    def __init__(self, parts: list[Part], names: Sequence[str] | None, context: ReadContext, spool: Spool) -> None:
        self._parts, self._names, self._context, self._spool = parts, names, context, spool
        # For each block of the spool, the number of its part and those of its records.
        self._blocks: list[tuple[int, range]] = []
        self._faults: list[Diagnostic] = []
        # For each column of objects, such as images, a few whose field holds all the others too.
        self._examples: dict[str, list[Any]] = {}
        self._object_fields: dict[str, Field] = {}
        self._most_bytes = context.store.budget or min(
            Store.from_environment().budget or _MOST_BYTES_UNSTORED, _MOST_BYTES_UNSTORED
        )
        self._start, self._next_notice = time.monotonic(), _FIRST_NOTICE_SECONDS

    def drain(self) -> None:
        """Writes all records to the spool. Each is pickled before the next is asked for, which may reuse its arrays."""
        for number, part in enumerate(self._parts):
            block, first, row = io.BytesIO(), 1, 0
            pickler = pickle.Pickler(block, 5)
            # Equal values must be equal bytes. By default, Python also notes which of them are one object.
            pickler.fast = True
            for row, item in enumerate(_items(part), 1):
                size = block.tell()
                try:
                    pickler.dump(self._record(item))
                except Exception as error:
                    block.truncate(block.seek(size))
                    pickler.dump(self._fault(error, item, part, row))
                if block.tell() >= _BLOCK_BYTES or row + 1 - first == _BLOCK_RECORDS:
                    self._write(block, number, range(first, row + 1))
                    first = row + 1
                if self._spool.size + block.tell() > self._most_bytes:
                    raise self._too_large(part, row)
            self._write(block, number, range(first, row + 1))

    def _record(self, item: Any) -> Record:
        if type(item) is dict and JSON_SCALARS.issuperset(map(type, item.values())):
            # Most records are plain already, but for NaN, which stands for a missing value.
            return {str(name): value if value == value else None for name, value in item.items()}
        record = as_record(item, self._names)
        for name, value in record.items():
            if type(value) not in JSON_SCALARS and not isinstance(value, list | np.ndarray):
                record[name] = self._object(name, value)
        return record

    def _object(self, name: str, value: Any) -> Any:
        known = object_type_of(value)
        if known is None:
            raise ValueError(f"'{name}' is of the type {type(value).__name__}, which is neither text nor numbers")
        # The copy of an image holds its pixels, and no longer needs its file.
        value = Path(value).absolute() if isinstance(value, os.PathLike) else copy.copy(value)
        examples = self._examples.setdefault(name, [])
        if all(map(known.matches, examples)):
            field = known.field([*examples, value])
            if field != self._object_fields.get(name):
                self._object_fields[name] = field
                examples.append(value)
        return value

    def _fault(self, error: Exception, item: Any, part: Part, row: int) -> Diagnostic:
        message = str(error) if isinstance(error, ValueError) else f"reading it raised {describe_failure(error)}"
        hint = None if isinstance(item, Mapping) else NOT_A_RECORD_HINT
        self._faults.append(Diagnostic("bad-row", message, part.name, row, hint=hint))
        check_fault_count(len(self._faults), row - len(self._faults), self._context, self._faults)
        return self._faults[-1]

    def _write(self, block: io.BytesIO, number: int, rows: range) -> None:
        self._spool.append(block.getvalue())
        self._blocks.append((number, rows))
        block.truncate(block.seek(0))
        if time.monotonic() - self._start > self._next_notice:
            self._next_notice *= 2
            given = f"{counted(rows.stop - 1, 'record')} ({size_text(self._spool.size)})"
            message = "%s has given %s so far. It is read to its end, or refused at %s."
            notices.warning(message, self._parts[number].name, given, size_text(self._most_bytes))

    def _too_large(self, part: Part, row: int) -> PipeError:
        limit, remedy = f"the store's budget of {size_text(self._most_bytes)}", "raise PIPE_CACHE_SIZE"
        if not self._context.store.enabled:
            limit, remedy = f"the budget of {size_text(self._most_bytes)} that holds with the store off", "turn it on"
        message = f"this has passed {limit} after {counted(row, 'record')}, and may be endless"
        hint = (
            "An iterable is read to its end, so that its records can be counted and shuffled. "
            f"Cut it with itertools.islice, return a sequence that is read by position, or {remedy}."
        )
        return refusal("limit-exceeded", message, part.name, hint=hint)

    def table(self) -> Table:
        store, names = self._context.store, [part.name for part in self._parts]
        versions = library_versions("pipeline-cli", "numpy", "pillow")
        key = digest(FORMAT_VERSION, "stream", names, self._spool.digest(), self._context.key, versions)
        keeper = store if store.enabled else TransientStore.in_place_of(store)
        table = hashed_table(keeper, key, f"the records of {names[0]}", names, self._chunks)
        check_fault_count(len(table.faults), table.length, self._context, table.faults)
        fields = {name: self._object_fields.get(name, field) for name, field in table.fields.items()}
        return replace(table, fields=fields, key=key)

    def _chunks(self, kinds: Mapping[str, CellKind]) -> Iterator[Chunk]:
        tabulator = ObjectTabulator({}, self._context, kinds, object_fields=dict(self._object_fields))
        for (number, rows), block in zip(self._blocks, self._spool.blocks(), strict=True):
            load = pickle.Unpickler(io.BytesIO(block)).load
            yield tabulator.chunk(number, self._parts[number].name, {row: load() for row in rows})
        yield Chunk.of_diagnostics(0, *tabulator.warnings())


def _items(part: Part) -> Iterator[Any]:
    """An exception ends a generator, so `on_error` cannot skip past it."""
    records, given = part.records, 0
    try:
        for item in records if is_stream(records) else map(records.__getitem__, range(len(records))):
            for record in _rows_of(item) if hasattr(item, "itertuples") else [item]:
                given += 1
                yield record
    except USER_FAILURES as error:
        message = f"after {counted(given, 'record')}, this raised {describe_failure(error)}"
        raise refusal("function-error", message, part.name) from None


def _rows_of(frame: Any) -> Any:
    """The records of a DataFrame, such as a chunk of `read_sql`. An index that has a name is a field."""
    return (frame.reset_index() if any(frame.index.names) else frame).to_dict("records")
