"""Columns as arrays in a store entry."""

from __future__ import annotations

import numpy as np

from pipeline_cli.io.store.entries import Draft, Entry
from pipeline_cli.io.tables.columns import Bytes, Column, Dense, Text

_ROWS_AT_ONCE = 2**16  # copied together, which bounds the memory


class ColumnWriter:
    """Appends columns to a store entry, a chunk at a time. `stored_column` reads one back."""

    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._words: dict[str, int] = {}
        self._bytes: dict[str, int] = {}

    def append(self, name: str, values: np.ndarray | Text) -> None:
        if not isinstance(values, Text):
            self._draft.append(f"values:{name}", values, by_block=True)
            return
        self.append_codes(name, values, range(len(values)))
        self._draft.append(f"data:{name}", values.data.whole(), by_block=True)

    def append_codes(self, name: str, text: Text, rows: range) -> None:
        """The codes of these rows and the bounds of all the words, without the bytes that those lie in."""
        first_word, first_byte = self._words.get(name, 0), self._bytes.get(name, 0)
        for part in row_slices(rows):
            self._draft.append(f"codes:{name}", np.add(text.codes[part], first_word, dtype=np.uint32, casting="unsafe"))
        for part in row_slices(range(len(text.starts))):
            self._draft.append(f"starts:{name}", np.add(text.starts[part], first_byte, dtype=np.int64))
            self._draft.append(f"ends:{name}", np.add(text.ends[part], first_byte, dtype=np.int64))
        self._words[name], self._bytes[name] = first_word + len(text.starts), first_byte + text.data.nbytes


def row_slices(rows: range) -> list[slice]:
    """At least one, so that an empty column still has its type and shape."""
    starts = rows[::_ROWS_AT_ONCE] or [rows.start]
    return [slice(start, min(start + _ROWS_AT_ONCE, rows.stop)) for start in starts]


def stored_column(entry: Entry, name: str, data: Bytes | None = None) -> Column:
    """`data` has the bytes of a text column of which only the codes were appended."""
    arrays = entry.arrays
    if f"values:{name}" in arrays:
        return Dense(arrays[f"values:{name}"])
    codes, starts, ends = (arrays[f"{part}:{name}"] for part in ("codes", "starts", "ends"))
    return Text(codes, starts, ends, data or Bytes(arrays[f"data:{name}"]))
