"""Predicts new records, a batch at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path

import tensorflow as tf

from pipeline_cli.diagnostics import PipeError, notices, refusal
from pipeline_cli.plan.allowance import Allowance
from pipeline_cli.runtime.failures import explaining
from pipeline_cli.tables.table import Table
from pipeline_cli.training.feed import Feed
from pipeline_cli.training.inputs import read_input
from pipeline_cli.training.prediction_file import PredictionFile, writing_rows
from pipeline_cli.training.trained import Trained
from pipeline_cli.transforms.blocks import POSITION_MASK

Progress = Callable[[int, int], None]


def checked_input(run: Trained, table: Table, where: str) -> Table:
    if not table.length:
        raise PipeError(*table.faults[:20]) if table.faults else refusal("empty-dataset", "there are no records", where)
    Allowance(run.spec.document, table).check_source()
    for found in table.remarks:
        notices.info("%s", found)
    for fault in table.faults:
        Allowance.announce(fault)
    return table


def predict(run: Trained, paths: Sequence[str], output: Path | None, progress: Progress) -> dict[str, int]:
    """Writes one row for each input record, and returns how many were predicted and skipped."""
    needed = run.prediction_plan(run.engine(None)).fields or frozenset()
    table = checked_input(run, read_input(run, paths, needed, labelled=False), paths[0])
    try:
        run.prediction_plan(engine := run.engine(table))
    except PipeError:
        # A step needs whole numbers where the input has gaps. Reading it strictly names them, or skips them.
        table = checked_input(run, read_input(run, paths, needed, labelled=False, strict=True), paths[0])
        engine = run.engine(table)
    features = run.supervision.features
    feed = Feed(
        engine,
        run.prediction_plan(engine),
        lambda record, _: ({name: record[name] for name in features},),
        run.placement,
        scoring=True,
    )
    model = run.model
    forward = tf.function(
        lambda values, keys: model(feed.widened(values, keys), training=False),
        autograph=False,
        input_signature=feed.element_spec,
    )
    with writing_rows(output, table) as write, explaining():
        file = PredictionFile(write, table, run.goal)
        for values, keys in feed.once():
            positions = keys.numpy() & POSITION_MASK
            for name, expected in model.input.items():
                if not tf.TensorShape(expected.shape).is_compatible_with(values[name].shape):
                    message = (
                        f"'{name}' is {list(values[name].shape[1:])}, but the model takes {list(expected.shape[1:])}"
                    )
                    raise PipeError(table.fault(int(positions[0]), "shape-mismatch", message))
            file.add(positions, forward(values, keys).numpy())
            progress(int(positions[-1]) + 1, table.length)
        file.finish()
    return {"predicted": file.predicted, "skipped": table.length + len(table.faults) - file.predicted}
