"""The source for NumPy's `.npy` and `.npz` files."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal, get_args

import numpy as np

from pipeline_cli.core.diagnostics import Diagnostic, PipeError, shown_path
from pipeline_cli.core.fields import DType, Field
from pipeline_cli.core.options import option
from pipeline_cli.core.wording import alternatives, error_text, listing
from pipeline_cli.io.locations.access import check_stamps, current_stamps, packed_size
from pipeline_cli.io.locations.addresses import file_name, plain_name
from pipeline_cli.io.locations.archives.zips import Zip
from pipeline_cli.io.locations.compression import seekable_content
from pipeline_cli.io.locations.failures import FILE_ERRORS
from pipeline_cli.io.store.entries import Draft
from pipeline_cli.io.store.fingerprints import digest
from pipeline_cli.io.tables.columns import Column, Dense, Text, join
from pipeline_cli.io.tables.npy import array_view
from pipeline_cli.io.tables.table import Origins, Table
from pipeline_cli.sources.base import FileSource, ReadContext, unreadable
from pipeline_cli.sources.reading.binary import file_bytes, total_size

_PIECE_BYTES = 2**24


class Numpy(FileSource):
    """Arrays in `.npy` or `.npz` files, with records along the first axis. Nothing is ever unpickled.

    A `.npy` file gives one field, and several files are shards of it. Use `zip` to put `x.npy` beside `y.npy`.
    """

    suffixes = claimed_suffixes = (".npy", ".npz")

    type: Literal["numpy"]
    field: str | None = option(
        "The name of a `.npy` array. By default the files' stem, or `data` if stems differ.", None
    )
    arrays: dict[str, str] | None = option("For `.npz`, the array behind each field. By default, all arrays.", None)

    def read_files(self, files: list[str], context: ReadContext) -> tuple[Table, Sequence[int]]:
        stems = {file_name(file).partition(".")[0] for file in files}
        name = self.field or (stems.pop() if len(stems) == 1 else "data")
        if not self.field and name not in context.expected and len(context.expected) == 1:
            [name] = context.expected
        fields: dict[str, Field] = {}
        shards, sizes, faults = [], [], []
        key, source_size = self.store_key(files, name), total_size(files)
        for file in files:
            size = 0
            try:
                arrays = self._arrays(file, name, source_size, context)
                found = _fields(arrays)
                if fields and found != fields:
                    raise ValueError(f"it holds {_summary(found)}, but the files before it hold {_summary(fields)}")
            except PipeError as error:
                if error.diagnostics[0].code != "bad-archive":
                    raise
                faults.append(replace(error.diagnostics[0], ends_file=True))
            except FILE_ERRORS as error:
                faults.append(unreadable(file, error))
            except ValueError as error:
                faults.append(Diagnostic("bad-file", str(error), file, ends_file=True))
            else:
                fields = found
                shards.append(arrays)
                size = len(next(iter(arrays.values())))
            sizes.append(size)
        columns = {name: join([_column(arrays[name]) for arrays in shards]) for name in fields}
        return Table(fields, columns, sum(sizes), key, Origins(files, sizes), faults=faults, inputs=files), sizes

    def _arrays(self, file: str, name: str, source_size: int, context: ReadContext) -> dict[str, np.ndarray]:
        if not plain_name(file).endswith(".npz"):
            array = _view(file_bytes(file, source_size))
            return {column: array[column] for column in array.dtype.names} if array.dtype.names else {name: array}

        def unpack(draft: Draft) -> dict[str, Any]:
            archive = Zip(file, seekable_content(file), packed_size(file))
            for member in archive.file_names():
                for piece in _pieces(archive, member):
                    draft.append(member.removesuffix(".npy"), np.frombuffer(piece, np.uint8))
            check_stamps(stamps)
            return {}

        stamps = current_stamps([file])
        key = digest("npz", stamps)
        members = context.store.remember(key, f"{shown_path(file)}, unpacked", unpack).arrays
        wanted = self.arrays or {member: member for member in members}
        for field, member in wanted.items():
            if member not in members and field not in context.optional:
                raise ValueError(f"it has no array '{member}'; {alternatives(member, members, 'arrays')}")
        return {field: _view(members[member]) for field, member in wanted.items() if member in members}


def _pieces(archive: Zip, member: str) -> Iterator[bytes]:
    try:
        with archive.open(member) as content:
            yield from iter(lambda: content.read(_PIECE_BYTES), b"")
    except OSError as error:
        # The store would take an OSError for a fault of its own disk.
        raise EOFError(error_text(error)) from None


def _view(data: np.ndarray) -> np.ndarray:
    array, extra = array_view(data)
    if extra:
        raise ValueError(f"{extra:,} bytes follow the array; save each array in a file of its own")
    return array


def _fields(arrays: dict[str, np.ndarray]) -> dict[str, Field]:
    if len({array.shape[:1] for array in arrays.values()}) != 1 or not all(array.ndim for array in arrays.values()):
        shapes = listing([f"{name} {list(array.shape)}" for name, array in arrays.items()])
        raise ValueError(f"the arrays need a first axis of one length, but are {shapes}; choose some with `arrays`")
    fields = {}
    for name, array in arrays.items():
        dtype = "string" if array.dtype.kind in "SU" else array.dtype.name
        if dtype not in get_args(DType):
            raise ValueError(f"'{name}' is {dtype}, which is neither numbers nor text")
        fields[name] = Field(dtype, array.shape[1:])
    return fields


def _summary(fields: dict[str, Field]) -> str:
    return listing([f"{name}: {field}" for name, field in fields.items()])


def _column(array: np.ndarray) -> Column:
    return Text.of(array.ravel().tolist(), array.shape) if array.dtype.kind in "SU" else Dense(array)
