"""Writes one shard. This is all that runs on a thread or on a worker of Ray's, so it needs no spec and no source."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import xxhash

from pipeline_cli.core.fields import Field
from pipeline_cli.core.wording import error_text
from pipeline_cli.io.locations.access import expect, read_bytes
from pipeline_cli.io.locations.addresses import file_name
from pipeline_cli.io.store.fingerprints import digest
from pipeline_cli.sources.shards.index import VERSION, FormatName, field_as_json
from pipeline_cli.sources.shards.layout import Piece, format_named, with_shapes
from pipeline_cli.steps.blocks import Block, length, select
from pipeline_cli.tools.write.storage import storage_at

# Hidden fields: the bytes that a record is expected to take, and the sizes and times of its files.
SIZE = "\0size"
STAMPS = "\0stamps"
# Remote files that are asked for ahead of their turn: enough to hide a bucket's latency, and little to hold.
_FILES_AHEAD = 128
_BYTES_AHEAD = 2**26
_ENDING = re.compile(r"\.([a-z0-9]{1,12})$")


@dataclass(frozen=True, eq=False)
class Job:
    """All that goes into one shard."""

    format: FormatName
    fields: Mapping[str, Field]
    # The fields that hold the addresses of files, whose bytes are to be written instead.
    file_fields: Sequence[str]
    part: str
    split: str
    # The number in its split of the first record.
    first: int
    records: Block

    @functools.cached_property
    def key(self) -> str:
        """A hash that changes whenever the shard's bytes may."""
        state = xxhash.xxh3_128()
        for name in [name for name in (*self.fields, STAMPS) if name in self.records]:
            values = self.records[name]
            if self.fields.get(name, Field()).is_static:
                values = [np.asarray(values)]
            for value in values:
                state.update(str(value.shape).encode())
                if value.dtype == object:
                    state.update(np.fromiter(map(len, value.flat), np.int64, value.size).data)
                    for word in value.flat:
                        state.update(word)
                else:
                    state.update(np.ascontiguousarray(value).ravel().data)
        fields = {name: field_as_json(field) for name, field in self.fields.items()}
        return digest(VERSION, self.format, fields, self.part, self.split, self.first, state.hexdigest())

    def without(self, rows: Sequence[int]) -> Job:
        return replace(self, records=select(self.records, np.delete(np.arange(length(self.records)), rows)))


@dataclass(frozen=True)
class UnreadFile:
    """A file that could not be read for the record at a row of a job."""

    row: int
    address: str
    cause: str


class _Incomplete(Exception):
    """Ends the writing of a shard that lacks a file, so that nothing is kept of it."""


def write_shard(job: Job, folder: str, name: str) -> list[UnreadFile]:
    """Writes the whole file, or else none and says which files could not be read."""
    format, unread = format_named(job.format)(job.fields), list[UnreadFile]()
    try:
        with storage_at(folder).creating(name) as file:
            format.write(file, _pieces(job, format.piece_bytes, unread))
            if unread:
                raise _Incomplete
    except _Incomplete:
        return unread
    return []


def _pieces(job: Job, piece_bytes: int, unread: list[UnreadFile]) -> Iterator[Piece]:
    """After a file has failed there are no more pieces, but the other files are still tried."""
    ends, start = job.records[SIZE].cumsum(), 0
    addresses = {name: list(map(os.fsdecode, job.records.get(name, ()))) for name in job.file_fields}
    asked = 0
    while start < len(ends):
        before = ends[start - 1] if start else 0
        end = max(int(np.searchsorted(ends, before + piece_bytes, "right")), start + 1)
        ahead = max(end, min(end + _FILES_AHEAD, int(np.searchsorted(ends, before + _BYTES_AHEAD))))
        columns, endings = select(job.records, slice(start, end)), {}
        for name, own in addresses.items():
            expect(own[asked:ahead])
            columns[name] = [_content(own[row], row, unread) for row in range(start, end)]
            endings[name] = list(map(_ending, own[start:end]))
        if not unread:
            yield Piece(job.first + np.arange(start, end), with_shapes(columns, job.fields), endings)
        start, asked = end, max(asked, ahead)


def _content(address: str, row: int, unread: list[UnreadFile]) -> bytes:
    try:
        return read_bytes(address)
    except OSError as error:
        unread.append(UnreadFile(row, address, error_text(error)))
        return b""


def _ending(address: str) -> str:
    found = _ENDING.search(file_name(address).lower())
    return found[1] if found else ""
