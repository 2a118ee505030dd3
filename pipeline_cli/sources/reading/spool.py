"""For records that can be asked for only once, such as a generator's or a query's: their spool, and their table."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import xxhash

from pipeline_cli.io.store.entries import Draft
from pipeline_cli.io.store.fingerprints import digest
from pipeline_cli.io.store.store import Store
from pipeline_cli.io.store.transient import nameless_file
from pipeline_cli.io.tables.assembly import Reader, assemble, assembled_table
from pipeline_cli.io.tables.table import Table


class Spool:
    """Blocks of bytes in a file with no name, which can be read any number of times. Writing raises OSError."""

    def __init__(self, store: Store) -> None:
        self._file = nameless_file(store)
        # In bytes.
        self.size = 0
        self._sizes: list[int] = []
        self._hasher = xxhash.xxh3_128()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def append(self, block: bytes) -> None:
        self._file.write(block)
        self._hasher.update(block)
        self._sizes.append(len(block))
        self.size += len(block)

    def blocks(self) -> Iterator[bytes]:
        self._file.seek(0)
        return map(self._file.read, self._sizes)

    def digest(self) -> str:
        return digest(self._sizes, self._hasher.hexdigest())


def hashed_table(store: Store, key: str, label: str, names: Sequence[str], read: Reader) -> Table:
    """The table of the chunks that `read` gives, with a `content_hash` of its values, since no file stands for them.

    `names` are what messages call the places that the chunks come from.
    """

    def fill(draft: Draft) -> dict[str, Any]:
        hashing = _HashingDraft(draft)
        facts = assemble(names, read, hashing)
        return facts | {"content": digest(facts["fields"], facts["sizes"], hashing.hasher.hexdigest())}

    entry = store.remember(key, label, fill)
    return replace(assembled_table(entry, names, key), inputs=(), content_hash=entry.facts["content"])


class _HashingDraft(Draft):
    def __init__(self, draft: Draft) -> None:
        self._draft, self.hasher = draft, xxhash.xxh3_128()

    def append(self, name: str, piece: np.ndarray, *, by_block: bool = False) -> None:
        # Where a record stood is no part of its content.
        if name != "lines":
            self.hasher.update(np.ascontiguousarray(piece).reshape(-1).view(np.uint8).data)
        self._draft.append(name, piece, by_block=by_block)

    def discard(self) -> None:
        self.hasher.reset()
        self._draft.discard()
