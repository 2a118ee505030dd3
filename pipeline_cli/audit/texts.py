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
        for found in tokenizers_of(engine, split):
            parts, unknown = [np.zeros(0, np.int64)], 0
            for chunk in found.texts(engine):
                ids, counts = found.encoder.encode(chunk)
                parts, unknown = [*parts, counts], unknown + int(np.sum(ids == found.encoder.unknown))
            if len(lengths := np.concatenate(parts)):
                yield {
                    "field": found.step.field,
                    "split": split,
                    "count": len(lengths),
                    "empty": int(np.sum(lengths <= found.encoder.marks)),
                    "median": int(np.median(lengths)),
                    "longest": int(lengths.max()),
                    "length": found.length,
                    "cut": float(np.mean(lengths > found.length)),
                    "unknown": unknown / max(int(lengths.sum()), 1),
                }


def lost_text(summaries: list[dict[str, Any]], spec: str) -> Iterator[Diagnostic]:
    for it in summaries:
        where = f"'{it['field']}' in {it['split']}"
        if it["cut"] > _MOST_CUT:
            message = f"{it['cut']:.0%} of the texts of {where} are cut off at {it['length']:,} tokens"
            yield Diagnostic("text-cut", message, spec, hint="Raise `length`.", severity="warning")
        if it["unknown"] > _MOST_UNKNOWN and it["split"] != "train":
            message = f"{it['unknown']:.0%} of the tokens of {where} are unknown"
            hint = "Lower `min_count`, or try `unit: char` or a published `tokenizer`."
            yield Diagnostic("unknown-tokens", message, spec, hint=hint, severity="warning")
