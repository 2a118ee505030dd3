"""The predictor, through which `predict`, `evaluate`, `export` and Python all use a finished run."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pipeline_cli.compiler.plan.dependencies import nodes_for
from pipeline_cli.compiler.plan.error_limit import ErrorLimit
from pipeline_cli.compiler.plan.liveness import needed_through
from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.compiler.plan.planner import Planner
from pipeline_cli.compiler.plan.sequence import ListedStep, with_batch
from pipeline_cli.compiler.rules.rule import RuleContext, check_rules
from pipeline_cli.core.diagnostics import PipeError, SpecError, notices, refusal
from pipeline_cli.core.fields import Field, Schema
from pipeline_cli.core.wording import counted
from pipeline_cli.engine.engine import Engine
from pipeline_cli.engine.file_hashes import FileHashes
from pipeline_cli.io.store.transient import TransientStore
from pipeline_cli.io.tables.table import Table
from pipeline_cli.learning.learner import TrainedModel
from pipeline_cli.learning.predicting.input_sources import key_columns
from pipeline_cli.learning.predicting.inputs import PredictionInput, read_input
from pipeline_cli.learning.predicting.parts import Parts
from pipeline_cli.learning.predicting.unlabelled import expanding_only
from pipeline_cli.learning.runs.models import model_loader
from pipeline_cli.learning.runs.parts import Destination, Joiner, array_output, registered_parts
from pipeline_cli.learning.runs.run_folder import RunFolder
from pipeline_cli.sources.mix import Mix
from pipeline_cli.steps.base import PREDICT
from pipeline_cli.steps.blocks import Record

# Is told how many records are done, and of how many.
Progress = Callable[[int, int], None]
# More bad records than this would bury the first.
_MOST_FAULTS_SHOWN = 20


@dataclass(frozen=True)
class CheckedInput:
    """New data that has been read and checked, with the plan that makes its features."""

    engine: Engine
    plan: Plan
    # The fields to pass on beside the predictions.
    kept: Table | None
    # A sentence for each way in which it is unlike the run's data.
    drift: list[str]
    # What gets a prediction, and what makes those of the model's outputs where they are of smaller pieces.
    parts: Parts
    joiner: Joiner | None


class Predictor:
    """A run's fitted steps, its model and its tasks. It is built once, and then serves any number of inputs.

    `supervision` names the features and the targets, and has the steps that training added to prepare them.
    """

    def __init__(
        self, folder: RunFolder, overrides: Sequence[str] = (), *, trust_code: bool = False, own_model: bool = False
    ) -> None:
        """Raises PipeError for a run whose code is not this user's, unless it is to be trusted.

        With `own_model`, the run's ONNX file never stands in for its learner's model.
        """
        self.folder, self.run = folder, folder.load(overrides, trust_code=trust_code)
        self.spec, self.supervision, self.tasks = self.run.spec, self.run.supervision, self.run.supervision.tasks
        self.file_hashes = FileHashes(self.run.store)
        self._load_model = model_loader(folder, self.run, own=own_model)

    @functools.cached_property
    def model(self) -> TrainedModel:
        """Loaded on first use, so that a fault in the input need not wait for it."""
        return self._load_model()

    def read(self, given: PredictionInput) -> CheckedInput:
        """Reads records to predict, and warns of drift. Raises PipeError."""
        if not given.keep and given.frame is None:
            given = replace(given, keep=key_columns(self.run, given.paths, self._fields_to_predict))
        # Steps set these for each part of a record, so the input need not have them.
        asked, given = given.keep, replace(given, keep=[name for name in given.keep if name not in self._part_fields])
        # The first reading lets a field of whole numbers have gaps and fractions, which most steps can take.
        for strict in (False, True):
            table, kept = read_input(self.run, given, self._fields_to_predict, labelled=False, strict=strict)
            self.check_table(table, given.paths[0])
            try:
                plan = self.prediction_plan(engine := self.engine(table))
                break
            except PipeError:
                # Some step cannot, so the second reading makes bad records of them.
                if strict:
                    raise
        self.check_plan(engine, plan)
        drift = self._drift(plan)
        for claim in drift:
            notices.warning("warning[drift]: %s", claim)
        arrays = array_output(self.tasks[0])
        joiner = arrays.joiner(plan, self.tasks[0]) if arrays else None
        parts = Parts.of(plan, is_joined=joiner is not None)
        if self._part_fields & {*asked}:
            if unknown := sorted(self._part_fields & {*asked} - parts.own_fields):
                raise refusal("invalid-value", f"'{unknown[0]}' is made while predicting, and cannot be kept")
            fields = {**parts.table.fields, **(kept.fields if kept else {})}
            kept = replace(kept or table, fields={name: fields[name] for name in asked})
        return CheckedInput(engine, plan, kept, drift, parts, joiner)

    def predict(self, checked: CheckedInput, destination: Destination, progress: Progress) -> dict[str, Any]:
        """Returns how many records were predicted and skipped, and any drift."""
        table, undefined = checked.plan.table, list[int]()

        def features_alone(record: Record, _: Any) -> tuple[Record, Record]:
            return {name: record[name] for name in self.supervision.features}, {}

        def batches() -> Iterator[tuple[np.ndarray, Mapping[str, np.ndarray]]]:
            for batch in self.model.predict_plan(checked.engine, checked.plan, features_alone):
                undefined.extend(batch.positions[_has_nan(batch.outputs)].tolist())
                yield batch.positions, batch.outputs
                progress(int(table.source_positions(batch.positions)[-1]) + 1, table.length)

        answers, target = batches(), self.tasks[0].field
        if checked.joiner:
            joined = checked.joiner((positions, outputs[target]) for positions, outputs in answers)
            answers = ((positions, {target: outputs}) for positions, outputs in joined)
        for positions, outputs in answers:
            destination.add(positions, outputs)
        destination.finish()
        if undefined:
            message = f"the model gives NaN for {counted(len(undefined), 'record')}, of which this is the first"
            notices.warning("warning: %s", table.fault(undefined[0], "nan-loss", message))
        skipped = checked.parts.count + len(table.faults) - destination.predicted
        counts = {"predicted": destination.predicted, "skipped": skipped}
        return {**counts, "drift": checked.drift} if checked.drift else counts

    def engine(self, table: Table | None, split: str = PREDICT, fields: dict[str, Field] | None = None) -> Engine:
        """For all of a table as one split, with the run's fitted values. With no table, for the source's `fields`."""
        if table is None:
            schema = Schema(fields or self.run.source_fields)
            planner = Planner(self.spec, self.run.store, Table({}, {}, 0, ""), schema, {split: None})
        else:
            # Nothing that the steps make of new data is stored.
            store = TransientStore.in_place_of(self.run.store)
            planner = Planner(self.spec, store, table, table.schema, {split: np.arange(table.length)})
        planner.learned |= self.run.fitted
        return Engine(planner)

    def prediction_plan(self, engine: Engine) -> Plan:
        """Without steps that drop, repeat or reorder records, and without work that only the target needs."""
        steps, features = self._steps_to_predict(engine), self.supervision.features
        if any(listed.step.effect == "expand" for listed in steps):
            steps = expanding_only(features, steps, self._planned(self.engine(None), steps))
        plan = self._planned(engine, steps)
        nodes, needed = nodes_for(plan.nodes, features)
        schema = Schema({name: plan.result.schema.fields[name] for name in features})
        return replace(plan, nodes=nodes, result=replace(plan.result, schema=schema), fields=needed, store_budget=0)

    def _steps_to_predict(self, engine: Engine) -> list[ListedStep]:
        # Placing the added steps plans the spec's own, and counting their records could need the targets.
        if any(listed.step.effect == "expand" for listed in engine.planner.steps):
            engine = self.engine(None)
        own = engine.planner.steps
        # A filter stays if a later step looks up the rows around each one, as a window of the last 7 days does.
        last_lookup = max((number for number, listed in enumerate(own) if listed.step.neighbourhood), default=0)
        steps = [
            listed
            for number, listed in enumerate(own)
            if not listed.step.selects_records or (number < last_lookup and listed.step.effect == "filter")
        ]
        return with_batch(self.supervision.prepared(engine.planner, steps), PREDICT)

    def _planned(self, engine: Engine, steps: Sequence[ListedStep]) -> Plan:
        plan = engine.resolved_plan(lambda split: engine.planner.plan(split, steps), PREDICT)
        for name in self.supervision.features:
            try:
                plan.result.schema.need(name)
            except SpecError:
                raise refusal("unknown-field", f"the feature '{name}' is made only in train", self.spec.path) from None
        if any(node.step.effect == "unbatch" and not node.before.batch for node in plan.nodes):
            raise refusal("invalid-order", "`unbatch` splits each record, so none has one prediction", self.spec.path)
        return plan

    @functools.cached_property
    def _part_fields(self) -> frozenset[str]:
        """The fields that a step such as `explode` sets."""
        nodes = self.prediction_plan(self.engine(None)).nodes
        return frozenset(name for node in nodes if node.traits.kind == "expand" for name in node.written())

    @functools.cached_property
    def _fields_to_predict(self) -> frozenset[str]:
        return self.prediction_plan(self.engine(None)).fields or frozenset()

    @functools.cached_property
    def fields_to_score(self) -> frozenset[str]:
        """The source's fields that labelled data must have."""
        engine = self.engine(None, "test")
        plan = engine.resolved_plan(lambda split: self.supervision.plan(engine.planner, split), "test")
        return needed_through(plan.nodes, plan.result.schema.fields)[0]

    def check_table(self, table: Table, where: str) -> None:
        """Tells of its bad records. Raises PipeError if there are too many, or no others."""
        if not table.length:
            if table.faults:
                raise PipeError(*table.faults[:_MOST_FAULTS_SHOWN])
            raise refusal("empty-dataset", "there are no records", where)
        ErrorLimit(self.spec.document, table).check_source()
        for found in table.remarks:
            notices.info("%s", found)
        for fault in table.faults:
            ErrorLimit.announce(fault)

    def check_plan(self, engine: Engine, plan: Plan) -> None:
        """Lets each kind of data check new input, through the `RunPart` that it has registered, and its rules."""
        if isinstance(mix := self.spec.document.source, Mix) and mix.has_unlike_steps:
            other = "`--set source.predict_as=NAME` chooses another"
            notices.warning("The input goes through the steps of part '%s'; %s.", mix.predicted_part, other)
        for part in registered_parts:
            part.check_input(self.run.profile, self.spec.document, plan)
        for found in check_rules(RuleContext(engine.planner, only_plan=plan), "new data"):
            notices.warning("warning[%s]: %s", found.code, replace(found, hint=None))

    def _drift(self, plan: Plan) -> list[str]:
        if "drift" in self.spec.document.ignore:
            return []
        table, names = plan.table, set(plan.fields or ()) & plan.table.fields.keys()
        if any(node.traits.kind == "expand" and node.traits.reads is None for node in plan.nodes):
            # A function that yields records is given the targets only to pass them on, and they may be placeholders.
            names -= {*self.supervision.targets}
        for part in registered_parts:
            table, names = part.drift_scope(plan, table, names)
        return list(self.run.profile.drift(table, names)) if table.length else []


def _has_nan(outputs: Mapping[str, np.ndarray]) -> np.ndarray:
    """For each record, whether any of its outputs is NaN."""
    return np.any([np.isnan(values).reshape(len(values), -1).any(1) for values in outputs.values()], 0)
