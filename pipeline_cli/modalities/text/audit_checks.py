"""What `pipe audit` checks of texts: how long they are in tokens, and how much of them a model would never see."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.core.diagnostics import Diagnostic, notices
from pipeline_cli.engine.engine import Engine
from pipeline_cli.learning.audits import AuditCheck, AuditContext, TextTable
from pipeline_cli.modalities.text.chat_audit import Conversations
from pipeline_cli.modalities.text.contamination import Contamination
from pipeline_cli.modalities.text.tokenizing import FittedTokenizer, tokenizers_in, tokenizers_of

# The share of a held-out split's tokens that may be unknown with no warning.
_MOST_UNKNOWN = 0.25


class Texts(AuditCheck):
    """Sums up each `tokenize` in each split. Warns of text that is cut off, or that the vocabulary does not cover."""

    rank = 40

    def summary(self, audit: AuditContext) -> dict[str, Any]:
        # A tokenizer cannot be fitted past a bad file.
        if audit.unreadable and audit.planner.spec.document.on_error == "fail":
            return {"texts": []}
        engine = Engine(audit.planner)
        tokenizers = (tokenizer for split in audit.planner.rows for tokenizer in tokenizers_of(engine, split))
        return {"texts": [summary for tokenizer in tokenizers if (summary := _summary(engine, tokenizer))]}

    def problems(self, audit: AuditContext) -> Iterator[Diagnostic]:
        spec = audit.planner.spec.path
        for summary in audit.summary["texts"]:
            if summary["cut"]:
                hint = "Raise `length`, or leave it out. A pretrained model reads no more than its own limit."
                yield Diagnostic("text-cut", _what_is_cut(summary), spec, hint=hint, severity="warning")
            if summary["unknown"] > _MOST_UNKNOWN and summary["split"] != "train":
                message = f"{summary['unknown']:.0%} of {_tokens(summary)} are unknown"
                hint = "Lower `min_count`, or try `unit: char` or a published `tokenizer`."
                yield Diagnostic("unknown-tokens", message, spec, hint=hint, severity="warning")

    def lines(self, summary: dict[str, Any]) -> list[str | TextTable]:
        rows = []
        for it in summary["texts"]:
            counts = [f"{it[key]:,}" for key in ("count", "empty", "median", "longest")]
            shares = [f"{it[key]:.1%}" for key in ("cut", "lost", "unknown")]
            rows.append([it["field"], it["split"], *counts, f"{it['length']:,}" if it["length"] else "-", *shares])
        heads = ["texts", "empty", "median", "longest", "cut at", "texts cut", "tokens lost", "unknown"]
        return ["", TextTable(["tokens of", "split", *heads], rows)] if rows else []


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


AUDIT_CHECKS = [Texts(), Conversations(), Contamination()]
