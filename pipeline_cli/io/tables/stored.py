"""Columns as arrays in a store entry."""

from __future__ import annotations

import numpy as np

from pipeline_cli.io.store.entries import Draft, Entry
from pipeline_cli.io.tables.columns import Bytes, Column, Dense, Text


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
        first_word, first_byte = self._words.get(name, 0), self._bytes.get(name, 0)
        self._draft.append(f"codes:{name}", np.add(values.codes, first_word, dtype=np.uint32, casting="unsafe"))
        self._draft.append(f"starts:{name}", np.add(values.starts, first_byte, dtype=np.int64))
        self._draft.append(f"ends:{name}", np.add(values.ends, first_byte, dtype=np.int64))
        self._draft.append(f"data:{name}", values.data.whole(), by_block=True)
        self._words[name], self._bytes[name] = first_word + len(values.starts), first_byte + values.data.nbytes


def stored_column(entry: Entry, name: str) -> Column:
    arrays = entry.arrays
    if f"values:{name}" in arrays:
        return Dense(arrays[f"values:{name}"])
    codes, starts, ends, data = (arrays[f"{part}:{name}"] for part in ("codes", "starts", "ends", "data"))
    return Text(codes, starts, ends, Bytes(data))
