from __future__ import annotations

import ast
import re
import zipfile
from collections.abc import Sequence
from typing import Any, Literal, get_args

import numpy as np

from pipeline_cli.diagnostics import Diagnostic, shown_path
from pipeline_cli.locations.access import check_stamps, current_stamps
from pipeline_cli.locations.addresses import file_name, plain_name
from pipeline_cli.locations.compression import open_seekable
from pipeline_cli.locations.failures import FILE_ERRORS
from pipeline_cli.options import option
from pipeline_cli.schema import DType, Field
from pipeline_cli.sources.base import FileSource, Reading, unreadable
from pipeline_cli.sources.reading.binary import file_bytes, total_size
from pipeline_cli.store.entries import Draft
from pipeline_cli.store.fingerprints import digest
from pipeline_cli.tables.columns import Column, Dense, Text, join
from pipeline_cli.tables.table import Origins, Table
from pipeline_cli.wording import alternatives, listing, size_text

_LONGEST_HEADER = 2**24
_PIECE_BYTES = 2**24


class Numpy(FileSource):
    """Arrays in `.npy` or `.npz` files, with records along the first axis. Nothing is ever unpickled."""

    suffixes = claimed_suffixes = (".npy", ".npz")

    type: Literal["numpy"]
    field: str | None = option(
        "The name of a `.npy` array. By default the files' stem, or `data` if stems differ.", None
    )
    arrays: dict[str, str] | None = option("For `.npz`, the array behind each field. By default, all arrays.", None)

    def _read_files(self, files: list[str], reading: Reading) -> tuple[Table, Sequence[int]]:
        stems = {file_name(file).partition(".")[0] for file in files}
        name = self.field or (stems.pop() if len(stems) == 1 else "data")
        if not self.field and name not in reading.expected and len(reading.expected) == 1:
            [name] = reading.expected
        fields: dict[str, Field] = {}
        shards, sizes, faults = [], [], []
        key, source_size = self._key(files, name), total_size(files)
        for file in files:
            size = 0
            try:
                arrays = self._arrays(file, name, source_size, reading)
                found = _fields(arrays)
                if fields and found != fields:
                    raise ValueError(f"it holds {_summary(found)}, but the files before it hold {_summary(fields)}")
            except (*FILE_ERRORS, zipfile.BadZipFile) as error:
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

    def _arrays(self, file: str, name: str, source_size: int, reading: Reading) -> dict[str, np.ndarray]:
        if not plain_name(file).endswith(".npz"):
            array = _view(file_bytes(file, source_size))
            return {column: array[column] for column in array.dtype.names} if array.dtype.names else {name: array}

        def unpack(draft: Draft) -> dict[str, Any]:
            with open_seekable(file) as stream, zipfile.ZipFile(stream) as archive:
                for member in archive.namelist():
                    with archive.open(member) as content:
                        while piece := content.read(_PIECE_BYTES):
                            draft.append(member.removesuffix(".npy"), np.frombuffer(piece, np.uint8))
            check_stamps(stamps)
            return {}

        stamps = current_stamps([file])
        key = digest("npz", stamps)
        members = reading.store.remember(key, f"{shown_path(file)}, unpacked", unpack).arrays
        wanted = self.arrays or {member: member for member in members}
        for field, member in wanted.items():
            if member not in members and field not in reading.optional:
                raise ValueError(f"it has no array '{member}'; {alternatives(member, members, 'arrays')}")
        return {field: _view(members[member]) for field, member in wanted.items() if member in members}


def _view(data: np.ndarray) -> np.ndarray:
    """The array in the bytes of a .npy file, without a copy."""
    shape, fortran, dtype, start = _header(data)
    if dtype.hasobject:
        raise ValueError("it holds pickled Python objects, which are never loaded; save numbers or strings instead")
    try:
        array = np.ndarray(shape, dtype, data, start, order="F" if fortran else "C")
    except TypeError:
        raise ValueError(f"the file is too short for an array of shape {list(shape)}") from None
    if extra := len(data) - start - array.nbytes:
        raise ValueError(f"{extra:,} bytes follow the array; save each array in a file of its own")
    return array


def _header(data: np.ndarray) -> tuple[tuple[int, ...], bool, np.dtype, int]:
    """The shape, whether it is in Fortran's order, the dtype, and where the data starts.

    NumPy's public readers stop at version 2, and names that are not Latin need version 3.
    """
    if len(data) < 12 or data[:6].tobytes() != np.lib.format.MAGIC_PREFIX:
        raise ValueError("this is not a NumPy array file")
    version = data[6]
    first = 10 if version == 1 else 12
    length = int.from_bytes(data[8:first].tobytes(), "little")
    if length > _LONGEST_HEADER:
        raise ValueError(f"the array's header is over the limit of {size_text(_LONGEST_HEADER)}")
    try:
        text = data[first : first + length].tobytes().decode("utf-8" if version >= 3 else "latin-1")
        # Python 2 wrote a long integer as 3L.
        header = ast.literal_eval(re.sub(r"(?<=\d)L(?=[,)])", "", text))
        return (
            tuple(header["shape"]),
            header["fortran_order"],
            np.lib.format.descr_to_dtype(header["descr"]),
            first + length,
        )
    except (SyntaxError, ValueError, TypeError, KeyError, RecursionError, MemoryError):
        raise ValueError("the array's header is damaged") from None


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
