"""How long the texts are in tokens, and how much of them a model would never see."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.compiler.plan.planner import Planner
from pipeline_cli.core.diagnostics import Diagnostic, notices
from pipeline_cli.engine.engine import Engine
from pipeline_cli.modalities.text.tokenizing import FittedTokenizer, tokenizers_in, tokenizers_of

# The share of a held-out split's tokens that may be unknown with no warning.
_MOST_UNKNOWN = 0.25


def text_summaries(planner: Planner) -> Iterator[dict[str, Any]]:
    """One for each `tokenize` in each split that has texts."""
    engine = Engine(planner)
    for split in planner.rows:
        yield from filter(None, (_summary(engine, tokenizer) for tokenizer in tokenizers_of(engine, split)))


def _summary(engine: Engine, tokenizer: FittedTokenizer) -> dict[str, Any] | None:
    parts, unknown = [np.zeros(0, np.int64)], 0
    for chunk in tokenizer.texts(engine):
        ids, counts = tokenizer.encoder.encode(chunk)
        parts.append(counts)
        unknown += int(np.sum(ids == tokenizer.encoder.unknown))
    lengths = np.concatenate(parts)
    if not len(lengths):
        return None
    lost = np.maximum(lengths - (tokenizer.length or lengths), 0)
    total = max(int(lengths.sum()), 1)
    return {
        "field": tokenizer.step.field,
        "split": tokenizer.plan.split,
        "count": len(lengths),
        "empty": int(np.sum(lengths <= tokenizer.encoder.special_token_count)),
        "median": int(np.median(lengths)),
        "longest": int(lengths.max()),
        "length": tokenizer.length,
        # Shares: of the texts for `cut`, and of the tokens for the others.
        "cut": float(np.mean(lost > 0)),
        "lost": int(lost.sum()) / total,
        "unknown": unknown / total,
    }


def lost_text(summaries: list[dict[str, Any]], spec: str) -> Iterator[Diagnostic]:
    """Warnings of text that is cut off, and of held-out text that the vocabulary does not cover."""
    for summary in summaries:
        if summary["cut"]:
            hint = "Raise `length`, or leave it out. A pretrained model reads no more than its own limit."
            yield Diagnostic("text-cut", _what_is_cut(summary), spec, hint=hint, severity="warning")
        if summary["unknown"] > _MOST_UNKNOWN and summary["split"] != "train":
            message = f"{summary['unknown']:.0%} of {_tokens(summary)} are unknown"
            hint = "Lower `min_count`, or try `unit: char` or a published `tokenizer`."
            yield Diagnostic("unknown-tokens", message, spec, hint=hint, severity="warning")


def warn_of_cut_text(engine: Engine, plans: Iterable[Plan]) -> None:
    """Gives the share of text that each of a run's plans loses. Texts are read only for a step that may cut them."""
    if "text-cut" in engine.planner.spec.document.ignore:
        return
    for plan in plans:
        for tokenizer in tokenizers_in(plan):
            if tokenizer.length and (summary := _summary(engine, tokenizer)) and summary["cut"]:
                notices.warning("warning[text-cut]: %s", _what_is_cut(summary))


def _what_is_cut(summary: dict[str, Any]) -> str:
    return (
        f"{_percent(summary['lost'])} of {_tokens(summary)} are lost, "
        f"since {_percent(summary['cut'])} of its texts are cut off at {summary['length']:,} tokens"
    )


def _tokens(summary: dict[str, Any]) -> str:
    return f"the tokens of '{summary['field']}' in {summary['split']}"


def _percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.01 else "under 1%"
