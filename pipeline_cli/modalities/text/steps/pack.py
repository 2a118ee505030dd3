"""The step that fills rows of one length with the tokens of several texts."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.fields import Field, Schema
from pipeline_cli.core.options import Natural, Positive, option
from pipeline_cli.io.store.entries import FORMAT_VERSION, Draft, Entry
from pipeline_cli.io.store.fingerprints import digest, digest_array, library_versions
from pipeline_cli.io.store.store import Store
from pipeline_cli.modalities.text.kinds import LossMask, Positions, Segments
from pipeline_cli.modalities.text.packing.flat_tokens import FlatTokens, FlatTokensWriter
from pipeline_cli.modalities.text.packing.rows import PackedRows, write_rows
from pipeline_cli.modalities.text.steps.whole_texts import TakesWholeTexts
from pipeline_cli.steps.base import Node, Scope, StreamContext, Traits
from pipeline_cli.steps.blocks import EPOCH_SHIFT, EPOCHS, KEY, POSITION_MASK, Block, Stream, length, select
from pipeline_cli.steps.expanding.base import CountingPass, Expanding
from pipeline_cli.steps.expansion import Expansion
from pipeline_cli.steps.flow import Flow
from pipeline_cli.steps.kernels import BlockKernel, RecordError
from pipeline_cli.steps.mixing.mix_parts import MixParts
from pipeline_cli.steps.randomness import salt, sorted_by_hash

_FIELDS = ("tokens", "loss_mask", "positions", "segments")
_LARGEST_ID = 2**31 - 1  # that int32 holds


@dataclass(frozen=True, eq=False, kw_only=True)
class _Unpacked(Expansion):
    """The tokens, before they are arranged in rows."""

    tokens: FlatTokens


@dataclass(frozen=True, eq=False, kw_only=True)
class Packing(Expansion):
    """A split's rows. Each is a child of the record of its first piece."""

    rows: PackedRows

    def children(self, keys: np.ndarray) -> np.ndarray:
        # Most texts begin no row, and there may be many millions.
        return super().children(keys[(self.counts > 0)[keys & POSITION_MASK]])

    def made_from(self, positions: np.ndarray) -> np.ndarray:
        rows, texts = self.rows.members()
        return np.unique(texts[np.isin(rows, positions - self.first)])

    def made_of(self, positions: np.ndarray) -> np.ndarray:
        rows, texts = self.rows.members()
        return self.first + np.unique(rows[np.isin(texts, positions)])


class Pack(TakesWholeTexts, Expanding):
    """Fills rows of one length with texts, and loses no token. No other field is left than these four.

    `tokens` and `loss_mask` are the texts' own, `positions` count from 0 in each piece of a text, and `segments` number
    a row's pieces from 1. Padding has 0 in the last three. Every epoch has the same rows. A `shuffle` before this step
    decides once which texts share a row, and gives the rows a new order in each epoch.

    The mask is `uint8`, and 1 throughout a plain text; the other three are `int32`. With `concat`, only one row has
    padding.

    The first use reads the split once, and the store keeps its tokens: 2 bytes each for up to 65,536 ids, or else 4,
    and a bit for the mask. Another `length`, `mode` or seed tokenises nothing again. A loader refuses a state that was
    saved with other tokens.

    - Steps that would bring other texts in each epoch are refused before it: `repeat`, `balance`, a random step, or a
      slice of a shuffle.
    - A `tokenize` before it pads nothing, and cuts only at a `length` that you give. A text with no tokens is left out.
    - A text that has the end mark already gets no second one. A fitted vocabulary gets one more id as its end mark.
    - Ids from elsewhere can be packed too: `pack: {length: 2048, field: input_ids, end_id: 2}`. A field named
      `loss_mask` is their mask.
    """

    name = "pack"
    main = "length"
    keeps_parents = True

    length: Positive = option("Tokens in a row.", le=2**24)
    mode: Literal["concat", "best_fit"] = option(
        "`concat` ends each text with the tokenizer's end mark, and cuts across rows. "
        "`best_fit` adds no mark, and cuts only what is longer than a row.",
        "concat",
    )
    end_id: Natural | None = option("The id of the end mark, in place of the tokenizer's.", None, le=_LARGEST_ID)

    def adds(self) -> Sequence[str]:
        return _FIELDS

    def check_place(self, earlier: Sequence[Node], flow: Flow, scope: Scope) -> None:
        """The rows are arranged once, so every epoch must bring the same texts, each once."""
        super().check_place(earlier, flow, scope)
        for node in earlier:
            name, effect = node.step.name, node.step.effect
            if isinstance(node.step, MixParts) and scope.split == "train":
                hint = "Put `pack` in each part's `transforms`. The weights are then shares of tokens."
                raise SpecError("invalid-order", "each epoch of a mix has other texts, but 'pack' runs once", hint)
            if effect in ("repeat", "resample"):
                message = f"'pack' puts each text in a row once, so it cannot follow '{name}'"
                raise SpecError("invalid-order", message, f"Move `{name}` after `pack`.")
            if effect == "slice" and not node.before.in_order:
                message = f"after a shuffle, '{name}' keeps other texts in each epoch, but 'pack' runs once"
                raise SpecError("invalid-order", message, f"Move `{name}` after `pack`, or before `shuffle`.")
        if flow.length is not None and scope.reaching is None and any(it.step.effect == "slice" for it in earlier):
            message = "only running can tell which texts come to 'pack'"
            raise SpecError("invalid-order", message, "Move `take`, `skip` or `shard` after `pack`.")

    def changed(self, flow: Flow, scope: Scope) -> Flow:
        kind, shape, follows = self.tokens_kind(flow), (self.length,), frozenset(["tokens"])
        if kind.is_packed:
            raise SpecError("invalid-order", "these tokens are already packed", "Remove this `pack`.")
        self.refuse_padded(flow)
        if self.end_id is not None and self.end_id >= (kind.vocabulary or _LARGEST_ID + 1):
            raise SpecError("invalid-value", f"this tokenizer has only {kind.vocabulary:,} ids", at=("end_id",))
        fields = {
            "tokens": Field("int32", shape, replace(kind, end=self._end(flow), width=None, is_packed=True)),
            "loss_mask": Field("uint8", shape, LossMask(follows)),
            "positions": Field("int32", shape, Positions(follows)),
            "segments": Field("int32", shape, Segments(follows)),
        }
        return replace(flow, schema=Schema(fields), index={})

    def _end(self, flow: Flow) -> int | None:
        return self.tokens_kind(flow).end if self.end_id is None else self.end_id

    def traits(self, flow: Flow, scope: Scope) -> Traits:
        reads = frozenset(filter(None, [self.field, self.mask_name(flow)]))
        removes = frozenset(flow.schema.fields).difference(_FIELDS)
        return Traits("expand", reads, frozenset(_FIELDS), removes, takes="batch")

    def for_counting(self, node: Node) -> Node:
        """Rows of any length, in either mode, are made of the same flat tokens."""
        step = self.model_copy(update={"length": 1, "mode": "concat"})
        return replace(node, step=step, after=step.changed(node.before, node.scope))

    def write_children(self, node: Node, reading: CountingPass, draft: Draft) -> dict[str, Any]:
        flow = node.before
        self._need_end_mark(flow)
        mask_name, largest = self.mask_name(flow), (self.tokens_kind(flow).vocabulary or _LARGEST_ID + 1) - 1
        dtype = np.min_scalar_type(largest)
        writer = FlatTokensWriter(draft, flow.length or 0, dtype, self._end(flow), has_mask=bool(mask_name))

        def append(block: Block) -> None:
            try:
                writer.append(block[KEY] & POSITION_MASK, *_flattened(block, str(self.field), mask_name, largest))
            except RecordError as error:
                if length(block) == 1:
                    reading.reject(int(block[KEY][0]) & POSITION_MASK, error)
                else:
                    append(select(block, slice(length(block) // 2)))
                    append(select(block, slice(length(block) // 2, None)))

        for block in filter(length, reading.blocks):
            append(block)
        return writer.finish()

    def _need_end_mark(self, flow: Flow) -> None:
        if self.mode == "concat" and self._end(flow) is None:
            hint = "Give its id as `end_id`, or use `mode: best_fit`, which adds none."
            raise SpecError("invalid-value", f"no mark is known that ends a text of '{self.field}'", hint)

    def stored_children(self, entry: Entry, key: str | None) -> Expansion:
        return _Unpacked(np.zeros(0, np.int32), columns_key=key, tokens=FlatTokens(entry))

    def arranged(self, stored: Expansion, node: Node, seed: int, store: Store) -> Expansion:
        assert isinstance(stored, _Unpacked)
        flow, tokens = node.before, stored.tokens
        self._need_end_mark(flow)
        texts = flow.fit_rows if node.scope.reaching is None else node.scope.reaching
        salted = None if flow.in_order else salt(seed, node.id)
        content_hash = digest(tokens.content_hash, self.length, self.mode, digest_array(texts), salted)

        def fill(draft: Draft) -> dict[str, Any]:
            order = texts if salted is None else sorted_by_hash(texts, salted)
            return write_rows(draft, tokens, order, self.length, concat=self.mode == "concat")

        key = digest(FORMAT_VERSION, library_versions("pipeline-cli"), content_hash)
        entry = store.remember(key, f"{node.scope.split} in packed rows of {self.length:,} tokens", fill)
        rows = PackedRows(tokens, entry, self.length, int(self.tokens_kind(flow).blank))
        columns_key = stored.columns_key and digest(stored.columns_key, content_hash)
        return Packing(entry.arrays["counts"], {}, columns_key, has_read=True, content_hash=content_hash, rows=rows)

    def infer(self, flow: Flow, scope: Scope) -> Flow:
        reaching = flow.fit_rows if scope.reaching is None else scope.reaching
        return super().infer(flow, replace(scope, reaching=reaching))

    def stream(self, upstream: Stream, node: Node, running: StreamContext) -> Stream:
        """The rows are known, so the order of the texts is not worked out again."""
        rows, salted = node.after.positions, salt(running.seed, f"{node.id}/rows")
        assert rows is not None

        def keys(epoch: int) -> Iterator[Block]:
            if len(found := rows + (epoch % EPOCHS << EPOCH_SHIFT)):
                yield {KEY: found if node.before.in_order else sorted_by_hash(found, salted)}

        return keys

    def kernel(self, node: Node, seed: int) -> BlockKernel:
        packing, names = node.scope.expansion, node.written()
        assert isinstance(packing, Packing)
        first = packing.first
        return BlockKernel(lambda block, new: packing.rows.read((block[KEY] & POSITION_MASK) - first, names, new))


def _flattened(
    block: Block, name: str, mask_name: str | None, largest: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """The texts' lengths, and their ids and masks end to end. Raises RecordError if one of them is bad."""
    lengths, ids = _end_to_end(block[name])
    if len(ids) and not 0 <= ids.min() <= ids.max() <= largest:
        wrong = ids.min() if ids.min() < 0 else ids.max()
        raise RecordError(f"'{name}' holds {wrong}, but an id is from 0 to {largest:,}", "invalid-value")
    if mask_name is None:
        return lengths, ids, None
    mask_lengths, mask = _end_to_end(block[mask_name])
    if not np.array_equal(lengths, mask_lengths):
        message = f"'{name}' has {len(ids):,} values, but '{mask_name}' has {len(mask):,}"
        raise RecordError(message, "shape-mismatch")
    return lengths, ids, mask


def _end_to_end(lists: np.ndarray | list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    return np.fromiter(map(len, lists), np.int64, len(lists)), np.concatenate(lists)
