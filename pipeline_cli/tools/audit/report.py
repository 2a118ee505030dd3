"""Runs every check of the audit, and gathers their problems and summaries."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from pipeline_cli.compiler.plan.planner import Planner
from pipeline_cli.core.diagnostics import Diagnostic, shown_path
from pipeline_cli.learning.checking import lint, unsilenced
from pipeline_cli.learning.supervision.classes import class_balance, label_fields
from pipeline_cli.modalities.audio.audit import poor_sounds, sound_summary
from pipeline_cli.modalities.image.audit.annotations import unfit_annotations
from pipeline_cli.modalities.image.audit.lookalikes import find_lookalikes
from pipeline_cli.modalities.image.sources.base import ORPHAN
from pipeline_cli.modalities.image.sources.fitting import LeftOutBoxes
from pipeline_cli.modalities.text.audit import lost_text, text_summaries
from pipeline_cli.modalities.time import rules as time
from pipeline_cli.tools.audit.decoding import read_files, vanished_drawings
from pipeline_cli.tools.audit.duplicates import find_duplicates
from pipeline_cli.tools.audit.leaks import target_leaks
from pipeline_cli.tools.audit.summary import absent_classes, image_sizes, missing_values


@dataclass(frozen=True)
class Audit:
    problems: list[Diagnostic]
    summary: dict[str, Any]


def audit(planner: Planner, progress: Callable[[int, int], None]) -> Audit:
    """`progress` is given the files done, and their total."""
    files, label = read_files(planner, progress), next(label_fields(planner), None)
    balance = class_balance(planner, label)
    # A tokenizer cannot be fitted past a bad file.
    texts = [] if files.faults and planner.spec.document.on_error == "fail" else list(text_summaries(planner))
    problems = [
        *planner.table.faults,
        *files.faults,
        *vanished_drawings(planner.table, files),
        *poor_sounds(planner.table, files.sounds),
        *lost_text(texts, planner.spec.path),
        *unfit_annotations(planner, files),
        *_source_warnings(planner),
        *find_duplicates(planner, files.digests, label),
        *find_lookalikes(planner, files.looks, files.digests),
        *(replace(found, file=planner.spec.path) for found in absent_classes(balance, label)),
        *target_leaks(planner),
        *lint(planner, None, time.ON_SERIES),
        *files.unchecked,
    ]
    summary = {
        "records": {split: len(planner.plan(split).rows) for split in planner.rows},
        "classes": balance,
        "missing": missing_values(planner.table),
        "images": image_sizes(files.sizes),
        "transparent": files.transparent,
        "sounds": sound_summary(files.sounds),
        "texts": texts,
        "left_out": [shown_path(file) for file in planner.spec.document.source.left_out()],
    }
    return Audit(unsilenced(problems, planner.spec), summary)


def _source_warnings(planner: Planner) -> Iterator[Diagnostic]:
    """Those of reading the source, in full. Shared files and absent classes have checks of their own here."""
    for remark in unsilenced(planner.table.remarks, planner.spec):
        if isinstance(remark, LeftOutBoxes):
            yield from remark.cases
        elif remark.severity == "warning" and remark.code not in ("split-leak", "class-absent"):
            yield replace(remark, severity="error") if remark.code == ORPHAN else remark
