"""Shows a language model's tokens as text, cut wherever a packed piece begins or the loss starts or stops."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np

from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.engine.engine import Engine
from pipeline_cli.learning.reports.previews import Preview, Sample
from pipeline_cli.learning.tasks.sections import Listing
from pipeline_cli.modalities.text.encoders.vocabulary import Vocabulary
from pipeline_cli.modalities.text.kinds import LossMask, Tokens
from pipeline_cli.steps.base import Node
from pipeline_cli.steps.blocks import Record
from pipeline_cli.steps.flow import Flow

# In characters. A longer passage keeps both its ends, which is where a mask goes wrong.
_LONGEST_PASSAGE = 320
# Rows of the table for one record. A packed row may have hundreds.
_MOST_PASSAGES = 24
# The label that transformers leaves out of the loss.
_NO_LOSS = -100


def is_for_language_model(flow: Flow) -> bool:
    """Whether the records have a loss mask, or the labels that `causal_lm` makes of one."""
    fields = flow.schema.fields
    return {"input_ids", "labels"} <= fields.keys() or any(isinstance(it.kind, LossMask) for it in fields.values())


class PassagesPreview(Preview):
    """Prints a table for each record. The marks are in columns of their own, so no text can pass for one."""

    def tables(self, sample: Sample, engine: Engine, split: str) -> Iterator[Listing]:
        if not is_for_language_model(sample.flow) or not (names := _ids_and_loss(sample.flow)):
            return
        fits = (node.scope.learned for node in _nodes(engine.plan(split)) if _writes_tokens(node))
        fit = next((it for it in fits if isinstance(it, dict) and "definition" in it), None)
        if fit is None:
            return
        vocabulary = Vocabulary(fit["definition"])
        for number, record in enumerate(sample.records, 1):
            ids, loss = (np.asarray(record[name]) for name in names)
            is_trained = loss != (_NO_LOSS if names[1] == "labels" else 0)
            rows = _rows(vocabulary, ids, is_trained, _pieces(record, ids, is_trained, fit["padding"]))
            yield Listing(
                ["piece", "loss", "tokens", f"text of {'row' if sample.flow.batch else 'record'} {number}"], rows
            )


def _ids_and_loss(flow: Flow) -> tuple[str, str] | None:
    fields = flow.schema.fields
    pairs = [(ids, name) for name, it in fields.items() if isinstance(it.kind, LossMask) for ids in it.kind.follows]
    return next((pair for pair in [*pairs, ("input_ids", "labels")] if set(pair) <= fields.keys()), None)


def _nodes(plan: Plan) -> list[Node]:
    return [*plan.nodes, *(node for part in plan.parts.values() for node in _nodes(part))]


def _writes_tokens(node: Node) -> bool:
    return any(isinstance(field.kind, Tokens) for field in node.written().values())


def _pieces(record: Record, ids: np.ndarray, is_trained: np.ndarray, padding: int) -> np.ndarray:
    """For each token the number of its piece, from 1, or 0 for padding."""
    if "segments" in record:
        return np.asarray(record["segments"])
    if "attention_mask" in record:
        return np.asarray(record["attention_mask"])
    pieces = np.cumsum(record["position_ids"] == 0) if "position_ids" in record else np.ones(len(ids), np.int64)
    # Many tokenizers pad with their end mark, but that is trained.
    pieces[np.flatnonzero((ids != padding) | is_trained).max(initial=-1) + 1 :] = 0
    return pieces


def _rows(vocabulary: Vocabulary, ids: np.ndarray, is_trained: np.ndarray, pieces: np.ndarray) -> list[list[str]]:
    cuts = np.flatnonzero((np.diff(pieces) != 0) | (is_trained[1:] != is_trained[:-1])) + 1
    passages = list(itertools.pairwise([0, *cuts.tolist(), len(ids)])) if len(ids) else []
    rows = []
    for start, stop in passages:
        piece, text = "", "(padding)"
        if pieces[start]:
            piece = str(pieces[start]) if not start or pieces[start] != pieces[start - 1] else ""
            text = _shortened(b"".join(vocabulary.readable(ids[start:stop])).decode(errors="replace"))
        rows.append([piece, "trained" if is_trained[start] else "-", f"{stop - start:,}", text])
    if len(rows) > _MOST_PASSAGES:
        first, last = _MOST_PASSAGES - 4, len(rows) - 3
        tokens = passages[last][0] - passages[first][0]
        rows[first:last] = [["", "", f"{tokens:,}", f"({last - first:,} more passages)"]]
    return rows


def _shortened(text: str) -> str:
    half = _LONGEST_PASSAGE // 2
    return text if len(text) <= _LONGEST_PASSAGE else f"{text[:half]} [...] {text[-half:]}"
