"""Lays columns end to end, so that reading them in any order is as fast as reading one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pipeline_cli.io.store.entries import FORMAT_VERSION, Draft
from pipeline_cli.io.store.fingerprints import digest
from pipeline_cli.io.store.store import Store
from pipeline_cli.io.tables.columns import Bytes, Column, Text
from pipeline_cli.io.tables.stored import ColumnWriter, row_slices, stored_column

# Bytes in one value. For larger ones, finding the piece costs little beside the read, and a copy would fill the disk.
WIDEST_COPIED = 2**8
# Fewer rows are joined in memory, since an entry of the store would cost more than it saves.
_FEWEST_ROWS_STORED = 2**16


class Piece(NamedTuple):
    """Consecutive rows of a column."""

    column: Column
    rows: range


def joined(columns: Mapping[str, Sequence[Piece]], store: Store, key: str | None, label: str) -> dict[str, Column]:
    """Each column from its pieces, copied into the store under a key that tells their values, if one does.

    Of text, only the codes and the bounds of the words are copied.
    """

    def fill(draft: Draft) -> dict[str, Any]:
        writer = ColumnWriter(draft)
        for name, pieces in columns.items():
            for column, rows in pieces:
                if isinstance(column, Text):
                    writer.append_codes(name, column, rows)
                    continue
                for part in row_slices(rows):
                    writer.append(name, column.take(np.arange(part.start, part.stop)))
        return {}

    length = max((sum(len(piece.rows) for piece in pieces) for pieces in columns.values()), default=0)
    if key is None or length < _FEWEST_ROWS_STORED:
        entry = (draft := Draft()).commit(fill(draft))
    else:
        entry = store.remember(digest(FORMAT_VERSION, "joined", key, list(columns)), label, fill)
    return {name: stored_column(entry, name, _bytes_of(pieces)) for name, pieces in columns.items()}


def _bytes_of(pieces: Sequence[Piece]) -> Bytes:
    return Bytes(*(part for column, _ in pieces if isinstance(column, Text) for part in column.data.parts))
