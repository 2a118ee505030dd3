"""Predicts new records, a batch at a time."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import tensorflow as tf

from pipeline_cli.adapters.tensorflow.failures import explaining
from pipeline_cli.compiler.plan.error_limit import ErrorLimit
from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.compiler.plan.planner import Planner
from pipeline_cli.core.diagnostics import PipeError, notices, refusal
from pipeline_cli.core.wording import counted
from pipeline_cli.engine.engine import Engine
from pipeline_cli.io.store.transient import TransientStore
from pipeline_cli.io.tables.table import Table
from pipeline_cli.learning.checking import warn_of_series
from pipeline_cli.learning.learners.keras.feed import Feed
from pipeline_cli.learning.learners.keras.models.building import named_outputs
from pipeline_cli.learning.predicting.drift import TrainingProfile
from pipeline_cli.learning.predicting.inputs import PredictionInput, read_input, time_steps
from pipeline_cli.learning.predicting.prediction_file import writing_rows
from pipeline_cli.learning.predicting.rows import Rows
from pipeline_cli.learning.runs.trained import TrainedRun
from pipeline_cli.learning.scoring.scorer import as_arrays
from pipeline_cli.modalities.image.predicted_masks import MaskFiles
from pipeline_cli.modalities.time.steps.window import Window, WindowEnds
from pipeline_cli.modalities.time.time_steps import check_time_steps
from pipeline_cli.steps.base import PREDICT
from pipeline_cli.steps.blocks import POSITION_MASK, Record

Progress = Callable[[int, int], None]


def checked_input(run: TrainedRun, table: Table, where: str) -> Table:
    if not table.length:
        if table.faults:
            raise PipeError(*table.faults[:20])
        raise refusal("empty-dataset", "there are no records", where)
    ErrorLimit(run.spec.document, table).check_source()
    for found in table.remarks:
        notices.info("%s", found)
    for fault in table.faults:
        ErrorLimit.announce(fault)
    return table


def engine_for(run: TrainedRun, table: Table, split: str) -> Engine:
    """An engine for a run's new data, which stores nothing that its steps make of it."""
    engine = run.engine(table, split)
    engine.planner.store = TransientStore.in_place_of(run.store)
    return engine


def check_series(run: TrainedRun, planner: Planner, plan: Plan) -> None:
    """Refuses a forecast's new data if it has another time step than training's, and warns of gaps and repeats."""
    check_time_steps(time_steps(run), plan)
    warn_of_series(planner, plan)


def _drift(run: TrainedRun, plan: Plan) -> list[str]:
    if "drift" in run.spec.document.ignore or not run.folder.training_profile.exists():
        return []
    table, names = plan.table, set(plan.fields or ()) & plan.table.fields.keys()
    for node in plan.nodes:
        if isinstance(node.step, WindowEnds):
            # Later times are what a forecast is for.
            names.discard(node.step.order_by or "")
        elif isinstance(node.step, Window):
            # Rows that were added for their known values have no target yet, and are in no window.
            rows = node.step.rows(node.before).covered(np.asarray(node.before.positions))
            table = plan.table.only(np.sort(rows))
    return list(TrainingProfile.load(run.folder.training_profile).drift(table, names)) if table.length else []


class Destination(Protocol):
    """Where predictions go: rows, or files of masks."""

    predicted: int

    def add(self, positions: np.ndarray, outputs: Mapping[str, np.ndarray]) -> None: ...

    def finish(self) -> None: ...


class Prediction:
    """A run with its input, read and checked."""

    def __init__(self, run: TrainedRun, given: PredictionInput) -> None:
        self._run, needed = run, run.prediction_plan(run.engine(None)).fields or frozenset()
        for strict in (False, True):
            table, self.kept = read_input(run, given, needed, labelled=False, strict=strict)
            self.table = checked_input(run, table, given.paths[0])
            try:
                self._engine = engine_for(run, table, PREDICT)
                self.plan = run.prediction_plan(self._engine)
                break
            except PipeError:
                # A step needs whole numbers where the input has gaps. Reading it strictly names them, or skips them.
                if strict:
                    raise
        check_series(run, self._engine.planner, self.plan)
        self.drift = _drift(run, self.plan)
        for claim in self.drift:
            notices.warning("warning[drift]: %s", claim)
        if any(isinstance(step, Window) and step.known for step in run.spec.document.transforms):
            notices.info("A forecast needs the `known` fields of the rows after it. For the next step, add such rows.")

    def write_to(self, destination: Destination, progress: Progress) -> dict[str, Any]:
        """Returns how many records were predicted and skipped, and any drift."""
        run, table, model = self._run, self.table, self._run.model

        def features_of(record: Record, _: Any) -> tuple[Record]:
            return ({name: record[name] for name in run.supervision.features},)

        feed = Feed(self._engine, self.plan, features_of, run.placement, scoring=True)
        forward = tf.function(
            lambda values, keys: named_outputs(model(feed.widened(values, keys), training=False), run.tasks),
            autograph=False,
            input_signature=feed.element_spec,
        )
        undefined: list[int] = []
        with explaining():
            for values, keys in feed.one_pass():
                positions = keys.numpy() & POSITION_MASK
                for name, expected in model.input.items():
                    found = values[name].shape
                    if not tf.TensorShape(expected.shape).is_compatible_with(found):
                        message = f"'{name}' is {list(found[1:])}, but the model takes {list(expected.shape[1:])}"
                        raise PipeError(table.fault(int(positions[0]), "shape-mismatch", message))
                outputs = as_arrays(forward(values, keys))
                undefined += positions[_has_nan(outputs)].tolist()
                destination.add(positions, outputs)
                progress(int(positions[-1]) + 1, table.length)
        destination.finish()
        if undefined:
            message = f"the model gives NaN for {counted(len(undefined), 'record')}, of which this is the first"
            notices.warning("warning: %s", table.fault(undefined[0], "nan-loss", message))
        skipped = table.length + len(table.faults) - destination.predicted
        return {"predicted": destination.predicted, "skipped": skipped, **({"drift": self.drift} if self.drift else {})}


def _has_nan(outputs: Mapping[str, np.ndarray]) -> np.ndarray:
    """For each record."""
    return np.any([np.isnan(values).reshape(len(values), -1).any(1) for values in outputs.values()], 0)


def writes_masks(run: TrainedRun, output: Path | None) -> bool:
    return output is not None and run.tasks[0].per_pixel and output.suffix.lower() != ".csv"


def predict(
    run: TrainedRun, given: PredictionInput, output: Path | None, progress: Progress, *, probabilities: bool
) -> dict[str, Any]:
    """Writes one row or one mask for each input record."""
    if probabilities and not any(task.has_classes for task in run.tasks):
        raise refusal("invalid-value", f"a {run.tasks[0].name} has no probabilities", hint="Leave out --probabilities.")
    if writes_masks(run, output) and (probabilities or given.keep):
        raise refusal("invalid-value", "masks have no columns to add to", hint="Give --output a .csv file for those.")
    prediction = Prediction(run, given)
    if output and writes_masks(run, output):
        return prediction.write_to(MaskFiles(output, prediction.table, prediction.plan, run.tasks[0]), progress)
    with writing_rows(output, prediction.table, run.supervision.targets) as write:
        rows = Rows(write, prediction.table, run.tasks, kept=prediction.kept, probabilities=probabilities)
        return prediction.write_to(rows, progress)
