"""The step that gives a causal language model its inputs and labels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.fields import Field, Schema
from pipeline_cli.core.options import Name
from pipeline_cli.modalities.text.kinds import NO_LABEL, AttentionMask, Labels, Positions, TokenCount
from pipeline_cli.modalities.text.steps.whole_texts import TakesWholeTexts
from pipeline_cli.steps.base import Node, Scope, Step, Traits, map_traits
from pipeline_cli.steps.blocks import Block
from pipeline_cli.steps.flow import Flow
from pipeline_cli.steps.kernels import BlockKernel, FieldAllocator, RecordError

_FIELDS = ("input_ids", "labels", "position_ids", "attention_mask")
# The field that carries each text's length through the padding of a `batch`.
_COUNT = "token_count"


class CausalLm(TakesWholeTexts):
    """Leaves `input_ids`, `labels` and `position_ids` as int64, so that `model(**batch)` works in transformers.

    A label is -100 where there is no loss: outside the `loss_mask`, on padding, and on the first token of each piece.
    The model shifts the labels itself. Rows that are not packed get an `attention_mask` too.

    Those are padded on the right. Their mask follows from each text's length, so it is right also where the padding id
    is a real token.

    With `chat`, `pack` or this step, `pipe count` adds three figures to each split and to each part of a mix. With
    `tokenize` alone it does so under `--exact`. In Python they are attributes of `pipeline.count(split)`.

    - `tokens` are those that are not padding, with the end marks that `pack` added.
    - `trained_tokens` are the labels that are not -100, or without this step, the ones in `loss_mask`.
    - `padding` is the share of all places that hold no token.

    They are of epoch 0, after all steps, and of one pass for an endless split. Packed rows are counted from the store,
    and others by running the split once.
    """

    name = "causal_lm"

    def adds(self) -> Sequence[str]:
        return _FIELDS

    def infer(self, flow: Flow, scope: Scope) -> Flow:
        field, kind, follows = self.ids_field(flow), self.tokens_kind(flow), frozenset(["input_ids"])
        if any(isinstance(it.kind, Labels) for it in flow.schema.fields.values()):
            raise SpecError("invalid-order", "these tokens already have their labels", "Remove one `causal_lm`.")
        if not kind.is_packed:
            self._need_lengths(flow)
        elif _positions_name(flow) is None or self.mask_name(flow) is None:
            message = "'causal_lm' needs the `positions` and the `loss_mask` of packed rows"
            raise SpecError("unknown-field", message, "Keep those fields: it removes them itself.")
        shape = field.shape if field.is_static else (kind.width,)
        fields = {
            "input_ids": Field("int64", shape, kind),
            "labels": Field("int64", shape, Labels(follows, NO_LABEL)),
            "position_ids": Field("int64", shape, Positions(follows)),
        }
        if not kind.is_packed:
            fields["attention_mask"] = Field("int64", shape, AttentionMask(follows))
        return replace(flow, schema=Schema(fields), index={})

    def _need_lengths(self, flow: Flow) -> None:
        if _count_name(flow):
            return
        self.refuse_padded(flow)
        if flow.batch and not self.ids_field(flow).is_static and self.ids_field(flow).dtype:
            message = f"'causal_lm' cannot tell the padding of this batch from the texts in '{self.field}'"
            raise SpecError("invalid-order", message, "Move it before `batch`.")

    def traits(self, flow: Flow, scope: Scope) -> Traits:
        is_packed = self.tokens_kind(flow).is_packed
        reads = [self.field, self.mask_name(flow), _positions_name(flow) if is_packed else _count_name(flow)]
        writes = frozenset(_FIELDS[:3] if is_packed else _FIELDS)
        return map_traits(
            filter(None, reads),
            writes,
            removes=frozenset(flow.schema.fields) - writes,
            takes="element" if flow.batch and not self.ids_field(flow).is_static else "batch",
            may_fail=not is_packed,
            widens=True,
        )

    def kernel(self, node: Node, seed: int) -> BlockKernel:
        flow, name = node.before, str(self.field)
        kind, mask_name = self.tokens_kind(flow), self.mask_name(flow)
        positions_name, count_name = _positions_name(flow), _count_name(flow)
        width = node.after.schema.fields["input_ids"].sizes[0] if kind.width else 0

        def of_packed(block: Block, allocate: FieldAllocator) -> Block:
            return _inputs(block[name], block[str(mask_name)], block[str(positions_name)], allocate)

        def of_texts(block: Block, allocate: FieldAllocator) -> Block:
            ids = block[name]
            if width and ids.shape[-1] > width:
                raise RecordError(f"'{name}' has {ids.shape[-1]:,} tokens, and a row has {width:,}", "shape-mismatch")
            counts = block[count_name] if count_name else np.full(ids.shape[:-1], ids.shape[-1])
            columns = np.arange(width or ids.shape[-1])
            mask = is_token = columns < counts[..., None]
            if mask_name:
                if not count_name and block[mask_name].shape != ids.shape:
                    raise _unequal(name, mask_name)
                mask = is_token & (_padded(block[mask_name], len(columns), 0) != 0)
            inputs = _inputs(_padded(ids, len(columns), int(kind.blank)), mask, columns * is_token, allocate)
            return inputs | {"attention_mask": is_token.astype(np.int64)}

        return BlockKernel(of_packed if kind.is_packed else of_texts)


class CountTokens(Step):
    """Goes before a `batch` that a `causal_lm` follows. The id that pads the batch may also be a real token."""

    name = "count_tokens"

    field: Name
    mask: Name | None

    def infer(self, flow: Flow, scope: Scope) -> Flow:
        return flow.writing({_COUNT: Field("int32", (), TokenCount(frozenset([self.field])))})

    def traits(self, flow: Flow, scope: Scope) -> Traits:
        return map_traits(filter(None, [self.field, self.mask]), [_COUNT], takes="batch", may_fail=True)

    def kernel(self, node: Node, seed: int) -> BlockKernel:
        def run(block: Block, _: FieldAllocator) -> Block:
            records, count = block[self.field].shape
            if self.mask and block[self.mask].shape != (records, count):
                raise _unequal(self.field, self.mask)
            return {_COUNT: np.full(records, count, np.int32)}

        return BlockKernel(run)


def _unequal(name: str, mask_name: str) -> RecordError:
    return RecordError(f"'{name}' and '{mask_name}' differ in length", "shape-mismatch")


def _positions_name(flow: Flow) -> str | None:
    fields = flow.schema.fields
    return next((name for name, it in fields.items() if isinstance(it.kind, Positions) or name == "positions"), None)


def _count_name(flow: Flow) -> str | None:
    return next((name for name, field in flow.schema.fields.items() if isinstance(field.kind, TokenCount)), None)


def _padded(values: np.ndarray, width: int, padding: int) -> np.ndarray:
    if values.shape[-1] >= width:
        return values[..., :width]
    padded = np.full((*values.shape[:-1], width), padding, values.dtype)
    padded[..., : values.shape[-1]] = values
    return padded


def _inputs(ids: np.ndarray, mask: np.ndarray, positions: np.ndarray, allocate: FieldAllocator) -> Block:
    """Nothing comes before a piece's first token from which it could be predicted, so that has no label."""
    block = {name: allocate(name, ids.shape, np.int64) for name in _FIELDS[:3]}
    block["input_ids"][...] = block["labels"][...] = ids
    block["position_ids"][...] = positions
    np.copyto(block["labels"], NO_LABEL, where=(mask == 0) | (positions == 0))
    return block
