"""The rules that find a language model's rows mostly empty, or its texts cut. They tokenise nothing."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from pipeline_cli.compiler.rules.rule import RuleContext, rule
from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.io.tables.columns import Text
from pipeline_cli.modalities.text.kinds import Tokens
from pipeline_cli.modalities.text.steps.pack import Pack
from pipeline_cli.modalities.text.steps.tokenize import Tokenize
from pipeline_cli.steps.base import Node

# The share of padding past which most of a model's work is wasted.
_HEAVY = 0.5
# Prose has about four bytes to a token, and code or sums three. The lower guess warns less often.
_BYTES_PER_TOKEN = 3
# Roughly the tokens that a chat template adds to a conversation.
_TEMPLATE_TOKENS = 30
# The lengths of this many records, evenly spread, stand for all.
_RECORDS_SAMPLED = 2**14


@rule("heavy-padding", "warning", needs_data=True)
def heavy_padding(context: RuleContext) -> Iterator[SpecError]:
    """More than half of a language model's input would be padding, going by the sizes of its texts."""
    plan = context.plans.get("train")
    if plan is None or context.document.train or any(isinstance(node.step, Pack) for node in plan.nodes):
        return
    for place, node in enumerate(plan.nodes):
        kinds = [field.kind for field in node.written().values() if isinstance(field.kind, Tokens)]
        is_published = bool(kinds and getattr(node.step, "tokenizer", None))
        if not is_published or (lengths := _guessed_lengths(node)) is None:
            continue
        width = kinds[0].width or next((it.sizes[0] for it in node.written().values() if it.is_static), None)
        hint = "Fill the rows with `pack: {length: N, mode: best_fit}`"
        if width and (share := 1 - np.minimum(lengths, width).mean() / width) > _HEAVY:
            message = f"about {share:.0%} of each row of {width:,} tokens would be padding"
            yield context.error(node, message, f"{hint}, or lower `length`.")
        elif not width and (batch := _padding_batch(plan.nodes[place:])):
            share = _share_of_batches(lengths, batch.step.batch_size or 1)
            if share > _HEAVY:
                message = f"about {share:.0%} of each batch would be padding, since the texts differ in length"
                yield context.error(batch, message, f"{hint}, or give `batch` the option `by_length`.")


def _guessed_lengths(node: Node) -> np.ndarray | None:
    """In tokens, of some records that the node tokenises. None unless the index has their texts."""
    flow, reads = node.before, node.traits.reads or frozenset()
    if not (len(flow.fit_rows) and reads <= flow.index.keys()):
        return None
    rows = flow.fit_rows[:: -(-len(flow.fit_rows) // _RECORDS_SAMPLED)]
    sizes = np.zeros(len(rows))
    for column in (flow.index[name]() for name in reads):
        if isinstance(column, Text):
            codes = column.codes[rows].reshape(len(rows), -1)
            sizes += (column.ends[codes] - column.starts[codes]).sum(axis=1)
    lengths = 1 + sizes / _BYTES_PER_TOKEN
    if isinstance(node.step, Tokenize):
        return np.minimum(lengths, node.step.length or np.inf)
    return lengths + _TEMPLATE_TOKENS


def _padding_batch(nodes: Sequence[Node]) -> Node | None:
    """The first `batch`, unless it groups texts of like length."""
    batch = next((node for node in nodes if node.step.effect == "batch"), None)
    return batch if batch and not batch.step.grouped_by_length else None


def _share_of_batches(lengths: np.ndarray, size: int) -> float:
    """That of padding, where batches of this size are drawn at random and each is as wide as its longest text."""
    is_no_longer = np.linspace(0, 1, len(lengths) + 1) ** min(size, len(lengths))
    return float(1 - lengths.mean() / (np.sort(lengths) @ np.diff(is_no_longer)))


@rule("cut-before-pack", "warning", also_on=["load"])
def cut_before_pack(context: RuleContext) -> Iterator[SpecError]:
    """`tokenize` cuts off the ends of long texts, which the `pack` after it would keep."""
    for plan, place, node in context.nodes():
        step = node.step
        if isinstance(step, Tokenize) and step.length and any(isinstance(it.step, Pack) for it in plan.nodes[place:]):
            message = f"all but the first {step.length:,} tokens of each text are lost before `pack` sees them"
            hint = "Leave out this `length`: `pack` goes on with a long text in another row."
            yield context.error(node, message, hint)
