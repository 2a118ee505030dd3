"""Shows a language model's tokens as text, cut wherever a packed piece begins or the loss starts or stops."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator

import numpy as np

from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.core.kinds import Kind
from pipeline_cli.engine.engine import Engine
from pipeline_cli.learning.reports.previews import Preview, Sample
from pipeline_cli.learning.tasks.sections import Listing
from pipeline_cli.modalities.text.encoders.vocabulary import Vocabulary
from pipeline_cli.modalities.text.kinds import NO_LABEL, AttentionMask, Labels, LossMask, Positions, Segments, Tokens
from pipeline_cli.modalities.text.steps.chat import Chat
from pipeline_cli.modalities.text.steps.tokenize import Tokenize
from pipeline_cli.steps.blocks import Record
from pipeline_cli.steps.flow import Flow

# In characters. A longer passage keeps both its ends, which is where a mask goes wrong.
_LONGEST_PASSAGE = 320
# Rows of the table for one record. A packed row may have hundreds.
_MOST_PASSAGES = 24


def is_for_language_model(flow: Flow) -> bool:
    """Whether the records have a loss mask, or the labels that `causal_lm` makes of one."""
    return any(isinstance(field.kind, LossMask | Labels) for field in flow.schema.fields.values())


class PassagesPreview(Preview):
    """Prints a table for each record. The marks are in columns of their own, so no text can pass for one."""

    def tables(self, sample: Sample, engine: Engine, split: str) -> Iterator[Listing]:
        name = next((name for name, field in sample.fields.items() if isinstance(field.kind, Tokens)), None)
        if not (is_for_language_model(sample.flow) and name and (vocabulary := vocabulary_of(sample.plan, name))):
            return
        for number, record in enumerate(sample.records, 1):
            is_trained, pieces = marks_of(name, record, sample.flow)
            if is_trained is not None:
                rows = _rows(vocabulary, record[name], is_trained, pieces)
                yield Listing(["piece", "loss", "tokens", f"text of record {number}"], rows)


@functools.lru_cache(maxsize=4)
def vocabulary_of(plan: Plan | None, name: str) -> Vocabulary | None:
    """That of the step which made this field, or else of the last one that makes tokens, in a mix's parts too."""
    if plan is None:
        return None
    for node in sorted(plan.nodes, key=lambda node: name in node.written())[::-1]:
        if isinstance(node.step, Chat):
            return Vocabulary(node.scope.learned["definition"])
        if isinstance(node.step, Tokenize):
            return Vocabulary(node.step.exported_file(node))
    return next(filter(None, (vocabulary_of(part, name) for part in plan.parts.values())), None)


def marks_of(name: str, record: Record, flow: Flow) -> tuple[np.ndarray | None, np.ndarray]:
    """For each of a field's tokens: whether it is trained, if the record says so, and the number of its piece."""
    fields, ids = flow.schema.fields, record[name]
    # A record may have several texts, each with masks of its own.
    rivals = {other for other, it in fields.items() if isinstance(it.kind, Tokens)} - {name}
    own = {other: it for other, it in fields.items() if not it.kind.follows & rivals}
    by_kind = {type(it.kind): record[other] for other, it in own.items() if np.shape(record[other]) == ids.shape}
    by_kind[Tokens], is_trained = ids, None
    if Labels in by_kind or LossMask in by_kind:
        is_trained = by_kind[Labels] != NO_LABEL if Labels in by_kind else by_kind[LossMask] != 0
    return is_trained, _pieces(by_kind, is_trained, fields[name].kind.blank)


def _pieces(by_kind: dict[type[Kind], np.ndarray], is_trained: np.ndarray | None, padding: float) -> np.ndarray:
    """For each token the number of its piece, from 1, or 0 for padding."""
    for kind in (Segments, AttentionMask):
        if kind in by_kind:
            return by_kind[kind]
    ids = by_kind[Tokens]
    pieces = np.cumsum(by_kind[Positions] == 0) if Positions in by_kind else np.ones(len(ids), np.int64)
    # Many tokenizers pad with their end mark, but that is trained.
    is_real = ids != padding if is_trained is None else (ids != padding) | is_trained
    pieces[np.flatnonzero(is_real).max(initial=-1) + 1 :] = 0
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
