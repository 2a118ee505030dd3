"""How long the texts are in tokens, and how much of them a model would never see."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from pipeline_cli.diagnostics import Diagnostic
from pipeline_cli.engine.engine import Engine
from pipeline_cli.engine.supervised.tokenizing import tokenizers_of
from pipeline_cli.plan.planner import Planner

_MOST_CUT, _MOST_UNKNOWN = 0.25, 0.25


def text_summaries(planner: Planner) -> Iterator[dict[str, Any]]:
    engine = Engine(planner)
    for split in planner.rows:
        for tokenizer in tokenizers_of(engine, split):
            parts, unknown = [np.zeros(0, np.int64)], 0
            for chunk in tokenizer.texts(engine):
                ids, counts = tokenizer.encoder.encode(chunk)
                parts.append(counts)
                unknown += int(np.sum(ids == tokenizer.encoder.unknown))
            lengths = np.concatenate(parts)
            if len(lengths):
                yield {
                    "field": tokenizer.step.field,
                    "split": split,
                    "count": len(lengths),
                    "empty": int(np.sum(lengths <= tokenizer.encoder.special_token_count)),
                    "median": int(np.median(lengths)),
                    "longest": int(lengths.max()),
                    "length": tokenizer.length,
                    "cut": float(np.mean(lengths > tokenizer.length)),
                    "unknown": unknown / max(int(lengths.sum()), 1),
                }


def lost_text(summaries: list[dict[str, Any]], spec: str) -> Iterator[Diagnostic]:
    for summary in summaries:
        where = f"'{summary['field']}' in {summary['split']}"
        if summary["cut"] > _MOST_CUT:
            message = f"{summary['cut']:.0%} of the texts of {where} are cut off at {summary['length']:,} tokens"
            yield Diagnostic("text-cut", message, spec, hint="Raise `length`.", severity="warning")
        if summary["unknown"] > _MOST_UNKNOWN and summary["split"] != "train":
            message = f"{summary['unknown']:.0%} of the tokens of {where} are unknown"
            hint = "Lower `min_count`, or try `unit: char` or a published `tokenizer`."
            yield Diagnostic("unknown-tokens", message, spec, hint=hint, severity="warning")
