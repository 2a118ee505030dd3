"""Packed rows. Each is a few stretches of the flat tokens, so any row is read by its number."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from pipeline_cli.io.store.entries import Draft, Entry
from pipeline_cli.modalities.text.packing.arrangements import Pieces, best_fitted, concatenated
from pipeline_cli.modalities.text.packing.flat_tokens import FlatTokens
from pipeline_cli.steps.blocks import Block
from pipeline_cli.steps.kernels import FieldAllocator

# The mask is unpacked for about this many tokens at once, to count those that are trained on.
_TOKENS_AT_ONCE = 2**22


def write_rows(draft: Draft, tokens: FlatTokens, order: np.ndarray, width: int, *, concat: bool) -> dict[str, Any]:
    """Arranges the records at the positions in `order`, and writes what `PackedRows` reads.

    A row is a child of the record of its first piece, so the rows are written in the order of those records.
    """
    stored = tokens.marked_lengths
    lengths = stored if concat else tokens.lengths
    order = order[lengths[order] > 0].astype(np.int32)
    nothing = np.zeros(0, np.int32)
    arrange = concatenated if concat else best_fitted
    texts, offsets, sizes, per_row = arrange(lengths[order], width) if len(order) else Pieces(*[nothing] * 4)
    records = order[texts]
    starts = (np.cumsum(stored, dtype=np.int64) - stored)[records] + offsets
    firsts = np.cumsum(per_row, dtype=np.int64) - per_row
    trained, trained_firsts = _trained(tokens, starts, sizes, firsts, width)
    rows = np.argsort(starts[firsts], kind="stable")
    arrays = {
        "counts": np.bincount(records[firsts], minlength=len(lengths)).astype(np.int32),
        "starts": starts,
        "sizes": sizes,
        "firsts": firsts[rows],
        "pieces": per_row[rows].astype(np.int32),
        "tokens": np.add.reduceat(sizes, firsts, dtype=np.int32)[rows],
        "trained": trained[rows],
        "trained_firsts": trained_firsts[rows],
    }
    for name, array in arrays.items():
        draft.append(name, array)
    return {}


def _trained(
    tokens: FlatTokens, starts: np.ndarray, sizes: np.ndarray, firsts: np.ndarray, width: int
) -> tuple[np.ndarray, np.ndarray]:
    """For each row: how many of its tokens the mask marks, and how many of those begin a piece."""
    bounds = np.append(firsts, len(sizes))
    if not tokens.has_mask:
        return np.add.reduceat(sizes, firsts, dtype=np.int32), np.diff(bounds).astype(np.int32)
    marked, marked_firsts = np.zeros((2, len(firsts)), np.int32)
    step = max(_TOKENS_AT_ONCE // width, 1)
    for row in range(0, len(firsts), step):
        edges = bounds[row : row + step + 1]
        pieces, own_firsts = slice(edges[0], edges[-1]), edges[:-1] - edges[0]
        mask, places = tokens.mask(starts[pieces], sizes[pieces]), np.cumsum(sizes[pieces]) - sizes[pieces]
        marked[row : row + step] = np.add.reduceat(mask, places[own_firsts], dtype=np.int32)
        marked_firsts[row : row + step] = np.add.reduceat(mask[places], own_firsts, dtype=np.int32)
    return marked, marked_firsts


@dataclass(frozen=True, eq=False)
class PackedRows:
    """The rows that `write_rows` arranged. `padding` is the id that fills them."""

    tokens: FlatTokens
    entry: Entry
    width: int
    padding: int

    def token_counts(self) -> np.ndarray:
        """By row, how many tokens are not padding."""
        return self.entry.arrays["tokens"]

    def trained_counts(self, *, with_firsts: bool) -> np.ndarray:
        """By row, how many tokens the mask marks: with those that begin a piece, or without."""
        arrays = self.entry.arrays
        return arrays["trained"] if with_firsts else arrays["trained"] - arrays["trained_firsts"]

    def members(self) -> tuple[np.ndarray, np.ndarray]:
        """For each piece of a text: its row, and the position of its record."""
        arrays = self.entry.arrays
        in_order = np.argsort(arrays["firsts"])
        ends = np.cumsum(self.tokens.marked_lengths, dtype=np.int64)
        return np.repeat(in_order, arrays["pieces"][in_order]), ends.searchsorted(arrays["starts"], "right")

    def read(self, rows: np.ndarray, names: Collection[str], allocate: FieldAllocator) -> Block:
        """The named fields of these rows, among `tokens`, `loss_mask`, `positions` and `segments`."""
        arrays, shape = self.entry.arrays, (len(rows), self.width)
        counts, gaps = arrays["pieces"][rows], self.width - arrays["tokens"][rows]
        ends = np.cumsum(counts)
        numbers = np.arange(counts.sum()) - np.repeat(ends - counts, counts)
        pieces = np.repeat(arrays["firsts"][rows], counts) + numbers
        starts, sizes = arrays["starts"][pieces], arrays["sizes"][pieces]
        # A row's padding is one more run after its pieces, so all runs together fill the rows.
        runs = np.insert(sizes, ends, gaps)

        def of_runs(values: np.ndarray, dtype: type) -> np.ndarray:
            return np.insert(values.astype(dtype), ends, 0).repeat(runs).reshape(shape)

        is_token = of_runs(np.ones(len(sizes)), bool) if gaps.any() else None

        def padded(name: str, values: np.ndarray, dtype: type, padding: int) -> np.ndarray:
            field = allocate(name, shape, dtype)
            if is_token is None:
                field[...] = values.reshape(shape)
            else:
                field.fill(padding)
                field[is_token] = values
            return field

        block: Block = {}
        if "tokens" in names:
            block["tokens"] = padded("tokens", self.tokens.ids(starts, sizes), np.int32, self.padding)
        if "loss_mask" in names:
            mask = self.tokens.mask(starts, sizes) if self.tokens.has_mask else np.ones(sizes.sum(), np.uint8)
            block["loss_mask"] = padded("loss_mask", mask, np.uint8, 0)
        if "positions" in names:
            before = np.cumsum(sizes) - sizes
            columns = of_runs(before - np.repeat(before[ends - counts], counts), np.int32)
            positions = allocate("positions", shape, np.int32)
            block["positions"] = np.subtract(np.arange(self.width, dtype=np.int32), columns, out=positions)
            if is_token is not None:
                positions *= is_token
        if "segments" in names:
            block["segments"] = of_runs(numbers + 1, np.int32)
        return block
