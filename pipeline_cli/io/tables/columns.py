"""Columns that are read by position, from memory or from mapped files."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from pipeline_cli.core.fields import Label
from pipeline_cli.io.locations.contents import Content
from pipeline_cli.io.store.fingerprints import digest, digest_array
from pipeline_cli.io.store.mapping import guard_of

# So few words are kept as they were given, since cutting them out again would be most of a small column's cost.
_FEW_WORDS = 256


def _bounds(sizes: Iterable[int]) -> np.ndarray:
    """Where each of some pieces begins when they are laid end to end, and where the last one ends."""
    return np.fromiter(itertools.accumulate(sizes, initial=0), np.int64)


class Dense:
    """A column of numbers of one shape, held in one array or in several laid end to end."""

    def __init__(self, *parts: np.ndarray, dtype: str | None = None) -> None:
        self.parts = parts
        self.dtype = np.dtype(dtype or parts[0].dtype.type)
        self._firsts = _bounds(map(len, parts))

    def __len__(self) -> int:
        return int(self._firsts[-1])

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in self.parts)

    def take(self, rows: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """It writes into `out` where that saves a copy."""
        if len(self.parts) == 1:
            [array] = self.parts
            return _take(array, rows, out if array.dtype == self.dtype else None).astype(self.dtype, copy=False)
        owners = np.searchsorted(self._firsts, rows, side="right") - 1
        taken = np.empty((len(rows), *self.parts[0].shape[1:]), self.dtype)
        for owner in np.unique(owners):
            chosen = owners == owner
            taken[chosen] = _take(self.parts[owner], rows[chosen] - self._firsts[owner])
        return taken

    def whole(self) -> np.ndarray:
        parts = list(map(_whole, self.parts))
        joined = parts[0] if len(parts) == 1 else np.concatenate(parts)
        return joined.astype(self.dtype, copy=False)


class _LookedUp(Dense):
    """A column whose every row is some row of another. Values are copied only as they are taken."""

    def __init__(self, column: Dense, length: int, rows_there: Callable[[np.ndarray], np.ndarray]) -> None:
        self._column, self._rows_there = column, rows_there
        self.dtype, self._firsts = column.dtype, np.array([0, length])

    @cached_property
    def parts(self) -> tuple[np.ndarray, ...]:  # type: ignore[override]
        return (self.take(np.arange(len(self))),)

    @property
    def nbytes(self) -> int:
        return self._column.nbytes

    def take(self, rows: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        return self._column.take(self._rows_there(rows), out)


class Bytes:
    """The bytes behind a column of text: arrays, or files that are read by range, laid end to end."""

    def __init__(self, *parts: np.ndarray | Content) -> None:
        self.parts = parts
        self.is_remote = any(isinstance(part, Content) and part.is_remote for part in parts)
        self.is_in_memory = not any(isinstance(part, Content) for part in parts)
        self._firsts = _bounds(part.size for part in parts)

    @property
    def nbytes(self) -> int:
        return int(self._firsts[-1])

    def whole(self) -> np.ndarray:
        return Dense(*(part for part in self.parts if isinstance(part, np.ndarray))).whole()

    def spans(self, starts: np.ndarray, ends: np.ndarray) -> list[bytes]:
        """The bytes from each start to its end. No span may cross from one part into the next."""
        self.expect(starts, ends)
        found = np.empty(len(starts), object)
        for part, chosen, first in self._owners(starts):
            found[chosen] = objects(_spans(part, starts[chosen] - first, ends[chosen] - first))
        return list(found)

    def expect(self, starts: np.ndarray, ends: np.ndarray) -> None:
        """Starts to fetch whichever of these spans are remote."""
        if not self.is_remote:
            return
        for part, chosen, first in self._owners(starts):
            if isinstance(part, Content):
                for start, end in zip((starts[chosen] - first).tolist(), (ends[chosen] - first).tolist(), strict=True):
                    part.expect(start, end)

    def _owners(self, starts: np.ndarray) -> Iterator[tuple[np.ndarray | Content, np.ndarray, int]]:
        """Each part that holds some of the starts, with a mask of those and the offset of its first byte."""
        owners = np.searchsorted(self._firsts[:-1], starts, side="right") - 1
        return ((self.parts[owner], owners == owner, self._firsts[owner]) for owner in np.unique(owners).tolist())


def _take(array: np.ndarray, rows: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    if (guard := guard_of(array)) is None or not array.size:
        return _indexed(array, rows, out)
    starts = array.ctypes.data - guard.address + rows * array.strides[0]
    ends = starts + array[:1].nbytes
    with guard.watching(starts, ends):
        copy = guard.copied(starts, ends) if array[:1].flags.c_contiguous else None
        if copy is None:
            return _indexed(array, rows, out)
        return copy.view(array.dtype).reshape(len(rows), *array.shape[1:])


def _indexed(array: np.ndarray, rows: np.ndarray, out: np.ndarray | None) -> np.ndarray:
    # `take` is the faster, but it first copies the whole of a strided or unaligned array.
    if not (array.flags.c_contiguous and array.flags.aligned):
        return array[rows]
    # In its default mode NumPy writes to a buffer first, and "wrap" is a fifth faster than "clip".
    return array.take(rows, 0) if out is None else array.take(rows, 0, out, "wrap")


def _whole(array: np.ndarray) -> np.ndarray:
    if (guard := guard_of(array)) is None:
        return array
    start = np.array([array.ctypes.data - guard.address])
    with guard.watching(start, start + array.nbytes):
        return array


def _spans(data: np.ndarray | Content, starts: np.ndarray, ends: np.ndarray) -> list[bytes]:
    def cut(view: memoryview, bounds: Iterable[tuple[int, int]]) -> list[bytes]:
        return [view[start:end].tobytes() for start, end in bounds]

    bounds = zip(starts.tolist(), ends.tolist(), strict=True)
    if isinstance(data, Content):
        return list(itertools.starmap(data.read, bounds))
    if (guard := guard_of(data)) is None:
        return cut(data.data, bounds)
    with guard.watching(starts, ends):
        if (copy := guard.copied(starts, ends)) is None:
            return cut(data.data, bounds)
        return cut(copy.data, itertools.pairwise([0, *np.cumsum(ends - starts).tolist()]))


class Text:
    """A column of byte strings, dictionary-encoded: each value is a code into a list of words.

    Words need not be distinct. A field whose shape varies is also held this way, each value as a serialised tensor.
    """

    def __init__(self, codes: np.ndarray, starts: np.ndarray, ends: np.ndarray, data: Bytes) -> None:
        self.codes, self.starts, self.ends, self.data = codes, starts, ends, data

    @classmethod
    def coded(cls, codes: np.ndarray, words: Sequence[bytes] | np.ndarray) -> Text:
        bounds = _bounds(map(len, words))
        text = cls(codes, bounds[:-1], bounds[1:], Bytes(np.frombuffer(b"".join(words), np.uint8)))
        if len(words) <= _FEW_WORDS and text.is_compact:
            text._words = objects(list(map(bytes, words)))
        return text

    @classmethod
    def of(cls, values: Iterable[str | bytes], shape: tuple[int, ...] = (-1,)) -> Text:
        seen: dict[str | bytes, int] = {}
        codes = np.array([seen.setdefault(value, len(seen)) for value in values], np.int64).reshape(shape)
        return cls.coded(codes, [to_bytes(word) for word in seen])

    def __len__(self) -> int:
        return len(self.codes)

    @property
    def nbytes(self) -> int:
        return self.codes.nbytes + self.data.nbytes

    @property
    def is_compact(self) -> bool:
        """Whether the words are few and short enough to hold as objects."""
        return len(self.starts) <= 2**16 and self.data.nbytes <= 2**23 and self.data.is_in_memory

    @cached_property
    def _words(self) -> np.ndarray:
        return self._read(np.arange(len(self.starts)))

    def words(self, codes: np.ndarray | None = None) -> np.ndarray:
        """The words with these codes, or all of them, as an array of `bytes` objects."""
        if codes is None:
            return self._words if self.is_compact else self._read(np.arange(len(self.starts)))
        return self._words.take(codes) if self.is_compact else self._read(codes)

    def _read(self, codes: np.ndarray) -> np.ndarray:
        flat = codes.ravel()
        return objects(self.data.spans(self.starts[flat], self.ends[flat])).reshape(codes.shape)

    def take(self, rows: np.ndarray) -> np.ndarray:
        return self.words(_indexed(self.codes, rows, None))

    def expect(self, rows: np.ndarray) -> None:
        """Starts to fetch whatever is remote of these values."""
        codes = self.codes[rows].ravel()
        self.data.expect(self.starts[codes], self.ends[codes])

    def recoded(self, codes: np.ndarray) -> Text:
        """Other values from the same words, which are not copied."""
        return Text(codes, self.starts, self.ends, self.data)


Column = Dense | Text


def digest_column(column: Column) -> str:
    """Bytes that stay in their files, as a shard's photos do, are not read. The key of their table stands for them."""
    if isinstance(column, Dense):
        return digest(column.dtype.name, len(column), digest_array(column.whole()))
    data = [column.data.whole()] if column.data.is_in_memory else []
    return digest([digest_array(array) for array in (column.codes, column.starts, column.ends, *data)])


def to_bytes(value: str | bytes) -> bytes:
    return value if isinstance(value, bytes) else value.encode(errors="surrogateescape")


def to_label(value: Any) -> Label:
    """A value from a column or a tensor, as JSON and messages hold it."""
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    return value.item() if isinstance(value, np.generic) else value


def objects(values: Sequence[object]) -> np.ndarray:
    return np.fromiter(values, object, len(values))


def at_rows(column: Column, rows: np.ndarray) -> Column:
    return column.recoded(column.codes[rows]) if isinstance(column, Text) else Dense(column.take(rows))


def looked_up(column: Column, length: int, rows_there: Callable[[np.ndarray], np.ndarray]) -> Column:
    """A column of this length. `rows_there` tells where some of its rows are in the given one."""
    if isinstance(column, Text):
        return column.recoded(column.codes[rows_there(np.arange(length))])
    return _LookedUp(column, length, rows_there)


def join(columns: Sequence[Column], dtype: str | None = None) -> Column:
    """The columns end to end, without copying their data."""
    texts = [column for column in columns if isinstance(column, Text)]
    if not texts:
        parts = [part for column in columns if isinstance(column, Dense) for part in column.parts]
        return Dense(*parts, dtype=dtype)
    first_words = np.cumsum([0, *(len(text.starts) for text in texts)])
    first_bytes = np.cumsum([0, *(text.data.nbytes for text in texts)])
    return Text(
        np.concatenate([text.codes + first for text, first in zip(texts, first_words, strict=False)]),
        np.concatenate([text.starts + first for text, first in zip(texts, first_bytes, strict=False)]),
        np.concatenate([text.ends + first for text, first in zip(texts, first_bytes, strict=False)]),
        Bytes(*(part for text in texts for part in text.data.parts)),
    )


_DIGITS = re.compile(r"(\d+)", re.ASCII)


def natural_key(text: str) -> tuple[list[Any], str]:
    """Sorts 2 before 10, and a folder's files before those of a folder with a longer name."""
    pieces: list[Any] = _DIGITS.split(text.replace(os.sep, "\0"))
    pieces[1::2] = [(len(digits), digits) for digits in (piece.lstrip("0") for piece in pieces[1::2])]
    return pieces, text


def factorize(column: Column, rows: np.ndarray) -> tuple[np.ndarray, list[Label]]:
    """The distinct values at `rows` in natural order, and each row's index among them."""
    if isinstance(column, Dense):
        values, indices = np.unique(column.take(rows), return_inverse=True)
        return indices, values.tolist()
    codes = column.codes[rows]
    used = np.zeros(len(column.starts), bool)
    used[codes] = True
    words = [str(to_label(word)) for word in column.words(np.flatnonzero(used))]
    ranks = {word: rank for rank, word in enumerate(sorted(set(words), key=natural_key))}
    lookup = np.zeros(len(used), np.int64)
    lookup[used] = [ranks[word] for word in words]
    return lookup[codes], list(ranks)


def is_missing(column: Column, rows: np.ndarray) -> np.ndarray:
    if isinstance(column, Text):
        return (column.starts == column.ends)[column.codes[rows]]
    values = column.take(rows)
    return values != values  # True for NaN alone.
