"""The tokens of a split's texts, end to end in one array of the store, with their loss mask as bits beside them."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
import xxhash

from pipeline_cli.io.store.entries import Draft, Entry
from pipeline_cli.io.store.fingerprints import digest, digest_array
from pipeline_cli.io.store.mapping import guard_of

_BITS = 8  # in a byte


class FlatTokensWriter:
    """Appends texts to an entry of the store. It adds the `end` mark to each that lacks it, unless the text is empty.

    The mark is learnt if the token before it is.
    """

    def __init__(self, draft: Draft, positions: int, dtype: np.dtype, end: int | None, *, has_mask: bool) -> None:
        self._draft, self._dtype, self._end, self._has_mask = draft, dtype, end, has_mask
        self._lengths, self._is_marked = np.zeros(positions, np.int32), np.zeros(positions, bool)
        self._hashes: dict[str, xxhash.xxh3_128] = defaultdict(xxhash.xxh3_128)
        # The end of the mask so far, which does not fill a byte.
        self._last_bits = np.zeros(0, bool)
        self._write("ids", np.zeros(0, dtype))

    def append(self, positions: np.ndarray, lengths: np.ndarray, ids: np.ndarray, mask: np.ndarray | None) -> None:
        """`ids` and `mask` hold the texts end to end. Positions must rise from call to call."""
        positions, lengths = positions[lengths > 0], lengths[lengths > 0]
        self._lengths[positions] = lengths
        ids = ids.astype(self._dtype)
        if self._end is not None:
            ends = np.cumsum(lengths)
            self._is_marked[positions] = lacks_mark = ids[ends - 1] != self._end
            ends = ends[lacks_mark]
            ids = np.insert(ids, ends, self._end)
            mask = None if mask is None else np.insert(mask, ends, mask[ends - 1])
        self._write("ids", ids)
        if mask is not None:
            bits = np.concatenate([self._last_bits, mask != 0])
            whole = len(bits) - len(bits) % _BITS
            self._write("mask", np.packbits(bits[:whole]))
            self._last_bits = bits[whole:]

    def _write(self, name: str, values: np.ndarray) -> None:
        self._draft.append(name, values, by_block=True)
        self._hashes[name].update(values.data)

    def finish(self) -> dict[str, Any]:
        """Returns the entry's facts."""
        if self._has_mask:
            self._write("mask", np.packbits(self._last_bits))
        self._draft.append("lengths", self._lengths)
        self._draft.append("is_marked", self._is_marked)
        hashes = [it.hexdigest() for it in self._hashes.values()]
        return {"content_hash": digest(hashes, digest_array(self._lengths), digest_array(self._is_marked))}


@dataclass(frozen=True, eq=False)
class FlatTokens:
    """What a FlatTokensWriter wrote."""

    entry: Entry

    @property
    def lengths(self) -> np.ndarray:
        """By position, how many tokens a record has of its own. It is 0 for one that was not read."""
        return self.entry.arrays["lengths"]

    @property
    def marked_lengths(self) -> np.ndarray:
        """The same, with any end mark that was added."""
        return self.lengths + self.entry.arrays["is_marked"]

    @property
    def has_mask(self) -> bool:
        return "mask" in self.entry.arrays

    @property
    def content_hash(self) -> str:
        return str(self.entry.facts["content_hash"])

    def ids(self, starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """Those of these stretches, end to end."""
        ids = self.entry.arrays["ids"]
        return _joined(ids.view(np.uint8), starts * ids.itemsize, (starts + sizes) * ids.itemsize).view(ids.dtype)

    def mask(self, starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """The loss mask of these stretches, end to end."""
        ends = starts + sizes
        bits = np.unpackbits(_joined(self.entry.arrays["mask"], starts // _BITS, -(-ends // _BITS)))
        # The bytes of each stretch begin and end with some bits of its neighbours.
        runs = np.stack([starts % _BITS, sizes, -ends % _BITS], axis=1).ravel()
        return bits[np.tile([False, True, False], len(starts)).repeat(runs)]


def _joined(data: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """These spans of bytes, end to end. Arrow copies them without the GIL."""
    import pyarrow as pa

    from pipeline_cli.io.tables.arrow import numbers_to_arrow

    starts, guard = starts.astype(np.int64), guard_of(data)
    with guard.watching(starts, ends) if guard else contextlib.nullcontext():
        spans = pa.LargeListViewArray.from_arrays(*map(numbers_to_arrow, (starts, ends - starts, data))).flatten()
    return np.frombuffer(spans.buffers()[1] or b"", np.uint8, len(spans), spans.offset)
