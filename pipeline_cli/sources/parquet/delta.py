"""Finds the present version of a Delta table: its Parquet files, their partitions, and their deleted rows.

`deltalake` reads a copy of the log, so a table may lie at any address, and needs no credentials of its own.
"""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import json
import os
import re
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pipeline_cli.core.diagnostics import PipeError, refusal
from pipeline_cli.core.wording import error_text, install_hint, listing
from pipeline_cli.io.locations.access import read_bytes, stamp_files, with_prefetch
from pipeline_cli.io.locations.addresses import as_in_address
from pipeline_cli.io.locations.failures import FILE_ERRORS
from pipeline_cli.io.tables.columns import natural_key
from pipeline_cli.sources.finding.globbing import walk
from pipeline_cli.sources.finding.table_formats import DELTA_LOG

EXPORT_HINT = "Export its present version as plain Parquet."
# The features of Delta's protocol that `DeltaFile` applies, or that change only the log.
_KNOWN_FEATURES = {
    "columnMapping", "deletionVectors", "timestampNtz", "typeWidening", "typeWidening-preview", "v2Checkpoint",
    "vacuumProtocolCheck", "variantType", "variantType-preview",
}  # fmt: skip
_PHYSICAL_NAME = b"delta.columnMapping.physicalName"
_VERSION = re.compile(r"/(\d{20})\.[^/]*$")


@dataclass(frozen=True)
class DeltaFile:
    """What the log adds to one Parquet file."""

    # The table's columns. The file may lack some, have dropped ones, or have them under other names.
    schema: pa.Schema
    partition: Mapping[str, pa.Scalar]
    # Rows, counted from 0.
    deleted: np.ndarray

    def batches(
        self, parquet: pq.ParquetFile, names: Collection[str], size: int
    ) -> Iterator[tuple[np.ndarray, dict[str, pa.Array]]]:
        """The numbers of the rows that are not deleted, from 1, and these columns of theirs."""
        fields = [self.schema.field(name) for name in names]
        in_file = {name.lower(): name for name in parquet.schema_arrow.names}
        stored = {field.name: in_file.get(_as_stored(field).name.lower()) for field in fields}
        start = 0
        for batch in parquet.iter_batches(size, columns=list(filter(None, stored.values()))):
            rows = np.arange(start, start + len(batch))
            start += len(batch)
            is_kept = ~np.isin(rows, self.deleted)
            if is_kept.any():
                arrays = {field.name: self._column(field, batch, stored[field.name]) for field in fields}
                yield rows[is_kept] + 1, {name: array.filter(is_kept) for name, array in arrays.items()}

    def _column(self, field: pa.Field, batch: pa.RecordBatch, stored: str | None) -> pa.Array:
        if field.name in self.partition:
            return pa.repeat(self.partition[field.name], len(batch))
        if stored is None:
            return pa.nulls(len(batch), field.type)
        # Spark stores times in nanoseconds, of which a Delta table has none.
        return batch[stored].cast(_as_stored(field).type, safe=False).view(field.type)


@dataclass(frozen=True)
class DeltaVersion:
    """The files that make up a Delta table now."""

    # By address, in natural order.
    files: Mapping[str, DeltaFile]
    # The files of the log that it was read from, the newest last.
    log: tuple[str, ...]


def present_version(top: str) -> DeltaVersion:
    """Raises PipeError if the table cannot be read as its writer meant it."""
    if importlib.util.find_spec("deltalake") is None:
        message = "this is a Delta table, whose log needs another library"
        raise refusal("missing-library", message, top, hint=install_hint("delta"))
    log = _needed_log(os.path.join(top, DELTA_LOG))
    return _read_version(top, log, stamp_files(log))


def _needed_log(folder: str) -> tuple[str, ...]:
    """The log's files from its last checkpoint on."""
    first = 0
    # The pointer to that checkpoint is optional.
    with contextlib.suppress(*FILE_ERRORS, ValueError, KeyError, TypeError):
        first = int(json.loads(read_bytes(os.path.join(folder, "_last_checkpoint")))["version"])
    versions = {file: int(found[1]) for file in walk(folder) if (found := _VERSION.search(file))}
    if not any(version == first and ".checkpoint." in file for file, version in versions.items()):
        first = 0
    sidecars = [file for file in walk(folder) if "/_sidecars/" in file[len(folder) :]]
    return (*sidecars, *(file for file, version in versions.items() if version >= first and not file.endswith(".crc")))


@functools.lru_cache(maxsize=8)
def _read_version(top: str, log: tuple[str, ...], stamp: str) -> DeltaVersion:
    """`stamp` is the state of the log, so that a version is remembered only until that changes."""
    from deltalake import DeltaTable

    with tempfile.TemporaryDirectory() as copy:
        try:
            _copy(log, top, copy)
            table = DeltaTable(copy)
            _check_features(table, top)
            schema, added = pa.schema(table.schema().to_arrow()), pa.table(table.get_add_actions())
            deleted = _deleted_rows(table, added, top, copy)
        except PipeError:
            raise
        except Exception as error:
            # deltalake raises plain Exception for some faults.
            cause = " ".join(error_text(error).replace(copy, top).split())
            raise refusal("unreadable-file", f"the log of this Delta table cannot be read: {cause}", top) from None
    files = {}
    for row, path in enumerate(map(unquote, added["path"].to_pylist())):
        if ":/" in path or path.startswith("/") or ".." in path.split("/"):
            raise _unsupported(top, "files outside its folder, as a shallow clone does")
        partition = dict(added["partition"][row]) if "partition" in added.column_names else {}
        address = os.path.join(top, as_in_address(top, path))
        files[address] = DeltaFile(schema, partition, deleted.get(path, np.zeros(0, int)))
    return DeltaVersion({file: files[file] for file in sorted(files, key=natural_key)}, log)


def _copy(files: Iterable[str], top: str, copy: str) -> None:
    for file in with_prefetch(list(files)):
        target = Path(copy, file[len(top) :].lstrip("/"))
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(read_bytes(file))


def _check_features(table: Any, top: str) -> None:
    if unknown := sorted(set(table.protocol().reader_features or ()) - _KNOWN_FEATURES):
        raise _unsupported(top, listing(unknown))
    if table.metadata().configuration.get("delta.columnMapping.mode") == "id":
        raise _unsupported(top, "column mapping by id")


def _deleted_rows(table: Any, added: pa.Table, top: str, copy: str) -> dict[str, np.ndarray]:
    """The rows that deletion vectors take from each file, by its path in the table."""
    if "deletionVectors" not in (table.protocol().reader_features or ()):
        return {}
    vectors = list(filter(None, added["deletion_vector"].to_pylist()))
    if any(vector["storageType"] == "p" for vector in vectors):
        raise _unsupported(top, "deletion vectors outside its folder, as a shallow clone does")
    if vectors:
        _copy((file for file in walk(top) if re.search(r"/deletion_vector_[^/]*\.bin$", file)), top, copy)
    deleted = {}
    for batch in pa.RecordBatchReader.from_stream(table.deletion_vectors()):
        for address, is_kept in zip(batch["filepath"].to_pylist(), batch["selection_vector"], strict=True):
            path = unquote(address).partition(f"/{os.path.basename(copy)}/")[2]
            deleted[path] = np.flatnonzero(~is_kept.values.to_numpy(zero_copy_only=False))
    return deleted


def _unsupported(top: str, what: str) -> PipeError:
    return refusal("unsupported-table", f"this Delta table uses {what}, which is not supported", top, hint=EXPORT_HINT)


def _as_stored(field: pa.Field) -> pa.Field:
    """With the names that it and its members have in the files, which differ under column mapping."""
    kind = field.type
    if pa.types.is_struct(kind):
        kind = pa.struct(map(_as_stored, kind))
    elif pa.types.is_map(kind):
        kind = pa.map_(_as_stored(kind.key_field), _as_stored(kind.item_field))
    elif pa.types.is_list(kind):
        kind = pa.list_(_as_stored(kind.value_field))
    return field.with_name((field.metadata or {}).get(_PHYSICAL_NAME, field.name.encode()).decode()).with_type(kind)
