"""Makes an exported file smaller, and measures what that costs."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pipeline_cli.core.diagnostics import PipeError
from pipeline_cli.engine.engine import Engine
from pipeline_cli.learning.exporting.samples import batches, first_records, held_out_split
from pipeline_cli.learning.exports import Quantization
from pipeline_cli.learning.learners.keras.exporting.conversion import Conversion
from pipeline_cli.learning.learners.keras.exporting.formats import Arrays, traced
from pipeline_cli.learning.scoring.totals import Totals
from pipeline_cli.learning.tasks.base import Task

_CALIBRATING_RECORDS = 200  # from which the range of each layer's values is learnt
_TRYING_RECORDS = 50  # more, on which the ways to quantise are compared
# The mean over records of the largest change in a probability, or in a number counted in deviations.
_HARMLESS_ERROR = 0.02


def quantize(conversion: Conversion, engine: Engine, written: Path) -> Quantization:
    """Replaces the file. How to quantise is chosen on train alone, so that the scores stay fair."""
    records = first_records(conversion.predictor, engine, "train", _CALIBRATING_RECORDS + _TRYING_RECORDS)
    calibrating, trying = records[:_CALIBRATING_RECORDS], records[-_TRYING_RECORDS:]
    calibrated, weights_only = (written.with_stem(stem) for stem in ("calibrated", "weights"))
    expected, errors = list(map(conversion.answers, trying)), {}
    # Calibrating a recurrent layer crashes the process, in either format's library.
    if not _has_loop(conversion):
        with contextlib.suppress(PipeError):
            conversion.quantize(written, calibrated, calibrating)
            errors[calibrated] = _error(conversion, calibrated, trying, expected)
    # One step of 8 bits is too coarse where a layer's values span a wide range, as a transformer's masks do.
    if errors.get(calibrated, np.inf) > _HARMLESS_ERROR:
        conversion.quantize(written, weights_only, None)
        errors[weights_only] = _error(conversion, weights_only, trying, expected)
    best = min(errors, key=errors.__getitem__)
    split = held_out_split(engine)
    before, after = _scores(conversion, engine, split, [written, best])
    sizes = written.stat().st_size, best.stat().st_size
    best.replace(written)
    reason = None
    if best == weights_only:
        reason = "calibrating moved the answers more" if calibrated in errors else "this model cannot be calibrated"
    return Quantization(reason is None, reason, *sizes, split, before, after)


def _has_loop(conversion: Conversion) -> bool:
    graph = traced(conversion.model, conversion.signature).as_graph_def()
    nodes = [*graph.node, *(node for function in graph.library.function for node in function.node_def)]
    return any(node.op in ("While", "StatelessWhile") for node in nodes)


def _error(conversion: Conversion, path: Path, records: Sequence[Arrays], expected: Sequence[Arrays]) -> float:
    """For the target that it changes most."""
    pairs = list(zip(map(conversion.load(path), records), expected, strict=True))
    errors = [
        np.mean([_largest_change(task, found[task.field], own[task.field]) for found, own in pairs])
        for task in conversion.predictor.tasks
    ]
    return float(np.nan_to_num(np.max(errors), nan=np.inf))


def _largest_change(task: Task, found: np.ndarray, own: np.ndarray) -> float:
    """For a mask, the mean over its pixels."""
    return float((abs(found - own) / np.ravel(task.target.deviation)).max(-1).mean())


def _scores(conversion: Conversion, engine: Engine, split: str, paths: Sequence[Path]) -> list[dict[str, float]]:
    """Of each file in its own runtime, in one pass."""
    judges = [(conversion.load(path), Totals(conversion.predictor.tasks)) for path in paths]
    for features, targets in batches(conversion.predictor, engine, split):
        for runtime, totals in judges:
            totals.add({name: np.asarray(values) for name, values in targets.items()}, runtime(features))
    return [totals.results() for _, totals in judges]
