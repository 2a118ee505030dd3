"""Predicts new records and scores labelled ones, a batch at a time."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from pathlib import Path

import tensorflow as tf

from pipeline_cli.diagnostics import PipeError, notices, raise_errors, refusal
from pipeline_cli.plan.allowance import Allowance
from pipeline_cli.plan.liveness import needed_through
from pipeline_cli.plan.planner import Planner
from pipeline_cli.runtime.engine import Engine
from pipeline_cli.runtime.examples import Examples
from pipeline_cli.tables.table import Table
from pipeline_cli.training.feed import Feed
from pipeline_cli.training.inputs import read_input
from pipeline_cli.training.objective import Objective
from pipeline_cli.training.prediction_file import PredictionFile, writing_rows
from pipeline_cli.training.provenance import data_changes, fingerprint_data
from pipeline_cli.training.scoring import Scored, Scorer
from pipeline_cli.training.trained import Trained
from pipeline_cli.transforms.base import POSITION_MASK
from pipeline_cli.transforms.slicing import Slicing

Progress = Callable[[int, int], None]


def _checked(run: Trained, table: Table, where: str) -> Table:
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
    table = _checked(run, read_input(run, paths, needed, labelled=False), paths[0])
    try:
        run.prediction_plan(engine := run.engine(table))
    except PipeError:
        # A step needs whole numbers where the input has gaps. Reading it strictly names them, or skips them.
        table = _checked(run, read_input(run, paths, needed, labelled=False, strict=True), paths[0])
        engine = run.engine(table)
    features = run.supervision.features
    feed = Feed(
        engine,
        run.prediction_plan(engine),
        lambda record: ({name: record[name] for name in features},),
        run.placement,
        scoring=True,
    )
    model = run.model
    forward = tf.function(
        lambda values, keys: model(feed.widened(values, keys), training=False),
        autograph=False,
        input_signature=feed.element_spec,
    )
    with writing_rows(output, table) as write, engine.log.explaining():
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


def evaluate(
    run: Trained, paths: Sequence[str], split: str | None, output: Path | None, progress: Progress
) -> dict[str, dict[str, float]]:
    """Scores for the given labelled data as `test`, or else for the run's own held-out splits."""
    engine = _engine_for_input(run, paths) if paths else _engine_for_own_data(run)
    planner, train = engine.planner, run.spec.document.train
    assert train is not None
    if split and split not in planner.rows:
        raise refusal(
            "unknown-split", f"there is no split '{split}'", hint=f"The splits are {', '.join(planner.rows)}."
        )
    splits = [split] if split else [name for name in planner.rows if name != "train"] or ["train"]
    results = {}
    with writing_rows(output, planner.table) if output else contextlib.nullcontext() as write:
        file = write and PredictionFile(write, planner.table, run.goal, with_target=True)
        for name in splits:
            plan = engine.ready(lambda it: run.supervision.plan(planner, it, training=True, shuffled=False), name)
            examples = Examples.from_plan(engine, run.supervision, plan)
            done = 0

            def watch(batch: Scored, name: str = name, total: int = len(plan.rows)) -> None:
                nonlocal done
                progress(done := done + len(batch.positions), total)
                if file:
                    file.add_scored(name, batch)

            feed = Feed(engine, plan, examples.as_pair, run.placement, scoring=True)
            results[name] = Scorer(run.model, Objective(train, run.goal), feed).run(watch)
    return results


def _engine_for_input(run: Trained, paths: Sequence[str]) -> Engine:
    blind = run.engine(None, "test")
    plan = blind.ready(lambda split: run.supervision.plan(blind.planner, split), "test")
    needed = needed_through(plan.nodes, plan.result.schema.fields)[0]
    engine = run.engine(_checked(run, read_input(run, paths, needed, labelled=True), paths[0]), "test")
    engine.planner.steps = [listed for listed in engine.planner.steps if not isinstance(listed.step, Slicing)]
    return engine


def _engine_for_own_data(run: Trained) -> Engine:
    planner = Planner.open(run.spec)
    planner.learned |= run.folder.read("fitted.json")
    raise_errors(planner.errors)
    _checked(run, planner.table, run.spec.path)
    engine = Engine(planner)
    engine.plan("train")
    if changes := list(data_changes(run.folder.read("data.json"), fingerprint_data(planner))):
        notices.warning(
            "The data changed since training, so held-out records may have been trained on: %s", "; ".join(changes)
        )
    return engine
