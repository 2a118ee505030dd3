"""Lays columns end to end, so that reading them in any order is as fast as reading one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pipeline_cli.io.store.entries import FORMAT_VERSION, Draft
from pipeline_cli.io.store.fingerprints import digest
from pipeline_cli.io.store.store import Store
from pipeline_cli.io.tables.columns import Bytes, Column, Dense, Text

# Bytes in one value. For larger ones, finding the piece costs little beside the read, and a copy would fill the disk.
WIDEST_COPIED = 2**8
# Fewer rows are joined in memory, since an entry of the store would cost more than it saves.
_FEWEST_ROWS_STORED = 2**16
_ROWS_AT_ONCE = 2**16


class Piece(NamedTuple):
    """Consecutive rows of a column."""

    column: Column
    rows: range


def joined(columns: Mapping[str, Sequence[Piece]], store: Store, key: str | None, label: str) -> dict[str, Column]:
    """Each column from its pieces, copied into the store under a key that tells their values, if one does.

    Of text, only the codes and the bounds of the words are copied.
    """

    def fill(draft: Draft) -> dict[str, Any]:
        for name, pieces in columns.items():
            _write(draft, name, pieces)
        return {}

    length = max((sum(len(piece.rows) for piece in pieces) for pieces in columns.values()), default=0)
    if key is None or length < _FEWEST_ROWS_STORED:
        draft = Draft()
        arrays = draft.commit(fill(draft)).arrays
    else:
        arrays = store.remember(digest(FORMAT_VERSION, "joined", key, list(columns)), label, fill).arrays
    found: dict[str, Column] = {}
    for name, pieces in columns.items():
        if texts := [piece.column for piece in pieces if isinstance(piece.column, Text)]:
            data = Bytes(*(part for text in texts for part in text.data.parts))
            found[name] = Text(arrays[f"codes:{name}"], arrays[f"starts:{name}"], arrays[f"ends:{name}"], data)
        else:
            found[name] = Dense(arrays[f"values:{name}"])
    return found


def _write(draft: Draft, name: str, pieces: Sequence[Piece]) -> None:
    first_word = first_byte = 0
    for column, rows in pieces:
        if isinstance(column, Dense):
            for part in _parts(rows):
                draft.append(f"values:{name}", column.take(np.arange(part.start, part.stop)), by_block=True)
            continue
        for part in _parts(rows):
            draft.append(f"codes:{name}", np.add(column.codes[part], first_word, dtype=np.uint32, casting="unsafe"))
        for part in _parts(range(len(column.starts))):
            draft.append(f"starts:{name}", np.add(column.starts[part], first_byte, dtype=np.int64))
            draft.append(f"ends:{name}", np.add(column.ends[part], first_byte, dtype=np.int64))
        first_word, first_byte = first_word + len(column.starts), first_byte + column.data.nbytes


def _parts(rows: range) -> list[slice]:
    """At least one, so that an empty column still has its type and shape."""
    starts = rows[::_ROWS_AT_ONCE] or [rows.start]
    return [slice(start, min(start + _ROWS_AT_ONCE, rows.stop)) for start in starts]
