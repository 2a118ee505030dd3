"""The predictor, through which `predict`, `evaluate`, `serve`, `export` and Python all use a finished run.

New data is read into a table (`inputs.py`), made into features (`preparation.py`), given to the model, and decoded
into rows (`rows.py`). All that does not depend on the data is worked out once.
"""

from __future__ import annotations

import contextlib
import contextvars
import functools
import itertools
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from pipeline_cli.compiler.plan.error_limit import ErrorLimit
from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.compiler.rules.rule import RuleContext, check_rules
from pipeline_cli.compiler.spec.document import Document
from pipeline_cli.core.diagnostics import PipeError, notices, refusal
from pipeline_cli.core.fields import Field
from pipeline_cli.core.wording import counted
from pipeline_cli.engine.engine import Engine
from pipeline_cli.io.locations.lookup_cache import lookups_through
from pipeline_cli.io.store.transient import TransientStore
from pipeline_cli.io.tables.table import Table
from pipeline_cli.learning.learner import TrainedModel
from pipeline_cli.learning.predicting.additions import Additions, AdditionSource
from pipeline_cli.learning.predicting.answers import Answers, Decoding, as_it_is, json_cell
from pipeline_cli.learning.predicting.confinement import watching
from pipeline_cli.learning.predicting.conforming import are_held
from pipeline_cli.learning.predicting.drift import DriftMonitor
from pipeline_cli.learning.predicting.future import FutureRows, forecaster_of, planned_for_future
from pipeline_cli.learning.predicting.input_sources import key_columns
from pipeline_cli.learning.predicting.inputs import ReadApart
from pipeline_cli.learning.predicting.options import PLAIN, PredictOptions
from pipeline_cli.learning.predicting.parts import Parts
from pipeline_cli.learning.predicting.planning import PredictionPlanner
from pipeline_cli.learning.predicting.preparation import MOST_RECORDS_UNPLANNED, Preparation, Prepared
from pipeline_cli.learning.predicting.records import MOST_FAULTS_SHOWN, Dicts, Records, about_records
from pipeline_cli.learning.predicting.values import holds_content
from pipeline_cli.learning.runs.futures import Forecaster, Future
from pipeline_cli.learning.runs.models import model_loader
from pipeline_cli.learning.runs.parts import Destination, Joiner, array_output, registered_parts
from pipeline_cli.learning.runs.run_folder import RunFolder
from pipeline_cli.sources.mix import Mix

T = TypeVar("T")
# Is told how many records are done, and of how many.
Progress = Callable[[int, int], None]
# One input's rows, each by its columns' names, or else what is wrong with it.
Answer = list[dict[str, Any]] | PipeError

# A notice may quote a record, so none is given while strangers' records are answered.
_is_silent = contextvars.ContextVar("is_silent", default=False)
notices.addFilter(lambda _: not _is_silent.get())


@dataclass(frozen=True)
class CheckedInput:
    """New data that has been read and checked, with what makes its features."""

    preparation: Preparation
    prepared: Prepared
    # The fields to pass on beside the predictions.
    kept: Table | None
    # What gets a prediction, and what makes those of the model's outputs where they are of smaller pieces.
    parts: Parts
    joiner: Joiner | None
    # What the options add to the model's outputs.
    additions: Additions
    # If the options ask for it.
    future: Future | None
    # A sentence for each way in which it is unlike the run's data.
    drift: Sequence[str] = ()

    @property
    def plan(self) -> Plan:
        return self.prepared.plan


class Predictor:
    """A run's fitted steps, its model and its tasks. It is built once, and then serves any inputs, on any threads.

    `supervision` names the features and the targets, and has the steps that training added to prepare them.
    """

    def __init__(
        self, folder: RunFolder, overrides: Sequence[str] = (), *, trust_code: bool = False, own_model: bool = False
    ) -> None:
        """Raises PipeError for a run whose code is not this user's, unless it is to be trusted.

        With `own_model`, the model is the learner's, and never one that was exported.
        """
        self.folder, self.run = folder, folder.load(overrides, trust_code=trust_code)
        self.spec, self.supervision, self.tasks = self.run.spec, self.run.supervision, self.run.supervision.tasks
        self.planner, self.decoding = PredictionPlanner(self.run), Decoding(self.run)
        self._load_model = functools.cache(model_loader(folder, self.run, own=own_model))
        self._preparations: dict[tuple[frozenset[str], bool, bool], Preparation] = {}
        self._loading, self._arrays = threading.Lock(), array_output(self.tasks[0])
        self.additions = AdditionSource(folder, self.planner, lambda: self.model).for_options

    @property
    def model(self) -> TrainedModel:
        """Loaded on first use, so that a fault in the input need not wait for it."""
        with self._loading:
            return self._load_model()

    @functools.cached_property
    def forecaster(self) -> Forecaster:
        """Raises PipeError if the run is no forecast."""
        return forecaster_of(self.run)

    def preparation(
        self, contents: frozenset[str] = frozenset(), *, for_requests: bool = False, future: bool = False
    ) -> Preparation:
        """For records that hold the `contents` of these files. Raises PipeError.

        Requests hold the contents of all, and none of their records is skipped.
        """
        key = contents, for_requests, future
        if key not in self._preparations:
            run = planned_for_future(self.run, self.forecaster) if future else self.run
            if for_requests:
                document = run.spec.document.model_copy(update={"on_error": "fail"})
                run = replace(run, spec=replace(run.spec, document=document))
            held = [file for name, file in self.planner.files.items() if name in contents or for_requests]
            self._preparations[key] = Preparation(run, held, opens_files=not for_requests)
            self.tell_of_mix()
        return self._preparations[key]

    # One input, of any size.

    def read_files(self, paths: Sequence[str], options: PredictOptions = PLAIN) -> CheckedInput:
        """Reads the records at these paths, and warns of drift. Raises PipeError."""
        preparation = self.preparation(future=options.future)
        keep = options.keep if options.keep or options.future else key_columns(self.run, paths, preparation.needed)
        read = functools.partial(preparation.reader.read_files, paths)
        return self._with_drift(
            self._checked(preparation, read, replace(options, keep=tuple(keep)), paths[0], is_in_memory=False)
        )

    def predict(self, checked: CheckedInput, destination: Destination, progress: Progress | None) -> dict[str, Any]:
        """Returns how many records were predicted and skipped, and any drift."""
        table, undefined = checked.plan.table, list[int]()

        def batches() -> Iterator[tuple[np.ndarray, Mapping[str, np.ndarray]]]:
            for positions, outputs in checked.preparation.outputs(checked.prepared, self.model, checked.additions):
                undefined.extend(positions[_has_nan([outputs[task.field] for task in self.tasks])].tolist())
                yield positions, outputs
                if progress:
                    progress(int(table.source_positions(positions)[-1]) + 1, table.length)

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
        expected = checked.future.times.size if checked.future else checked.parts.count + len(table.faults)
        skipped = expected - destination.predicted
        counts = {"predicted": destination.predicted, "skipped": skipped}
        return {**counts, "drift": list(checked.drift)} if checked.drift else counts

    def rows_of_files(self, paths: Sequence[str], options: PredictOptions = PLAIN) -> Answers | FutureRows:
        """Raises PipeError."""
        with self._opening_files():
            return self._answers(self.read_files(paths, options), options)

    def rows_of_records(self, records: Records, options: PredictOptions = PLAIN) -> Answers | FutureRows:
        """A program's own records, which are treated as a file's are. Raises PipeError."""
        files = self.planner.files
        contents = frozenset(name for name, file in files.items() if holds_content(records.values(name), file))
        preparation = self.preparation(contents, future=options.future)
        with self._naming_records(records, preparation), self._opening_files(bool(files)):
            return self._answers(self._with_drift(self._read_records(preparation, records, options)), options)

    # Several inputs, as a server has them.

    def answer(
        self,
        inputs: Sequence[Sequence[Mapping[str, Any]]],
        options: PredictOptions = PLAIN,
        *,
        drift: DriftMonitor | None = None,
    ) -> list[Answer]:
        """An answer for each list of records, which is the one that it would get by itself. Nothing is logged.

        No path or address is opened. A bad record fails its input, whatever `on_error` says.
        """
        silence = _is_silent.set(True)
        try:
            return self._answer_all(inputs, options, drift)
        finally:
            _is_silent.reset(silence)

    def warm_up(self) -> None:
        """Does all that the first call of `answer` would wait for. Raises PipeError if that must open paths."""
        preparation, features = self.preparation(for_requests=True), {}
        preparation.warm_up()
        for name, field in preparation.planner.outline.result.schema.fields.items():
            features[name] = field.placeholder()[None]
        # A model may refuse a blank, or a size of 1 where sizes vary. It is loaded all the same.
        model = self.model
        with contextlib.suppress(PipeError):
            model.predict(features)

    def _answer_all(
        self, inputs: Sequence[Sequence[Any]], options: PredictOptions, drift: DriftMonitor | None
    ) -> list[Answer]:
        """Tries the inputs as one table. If anything is amiss, it tries each half, down to the input at fault."""
        if not inputs:
            return []
        try:
            return list(self._answer_together(Dicts(inputs), options, drift))
        except PipeError as error:
            if len(inputs) == 1:
                return [error]
            groups = [int(number >= len(inputs) // 2) for number in range(len(inputs))]
        except ReadApart as apart:
            groups = list(apart.groups or range(len(inputs)))
        answers: dict[int, Answer] = {}
        for group in set(groups):
            numbers = [number for number, it in enumerate(groups) if it == group]
            found = self._answer_all([inputs[number] for number in numbers], options, drift)
            answers.update(zip(numbers, found, strict=True))
        return [answers[number] for number in range(len(inputs))]

    def _answer_together(
        self, records: Records, options: PredictOptions, drift: DriftMonitor | None
    ) -> Iterator[list[dict[str, Any]]]:
        preparation, sizes = self.preparation(for_requests=True, future=options.future), records.sizes
        is_merged = len(sizes) > 1
        # What is kept depends on the fields that an input has.
        if is_merged and (not preparation.can_merge or 0 in sizes or options.keep):
            raise ReadApart
        if is_merged and sum(sizes) > MOST_RECORDS_UNPLANNED:
            raise ReadApart([int(number >= len(sizes) // 2) for number in range(len(sizes))])
        with self._naming_records(records, preparation), contextlib.ExitStack() as guards:

            def guard(table: Table) -> None:
                if is_merged:
                    _refuse_unlike_types(table, preparation.planner.run.source_fields, sizes)
                if preparation.calls_function:
                    guards.enter_context(watching(table))

            checked = self._read_records(preparation, records, options, guard)
            answers = self._answers(checked, options, json_cell)
        if drift:
            drift.add(*self._drift_scope(checked.plan))
        rows = (dict(zip(answers.header, row, strict=True)) for row in answers.rows)
        return (list(itertools.islice(rows, size if is_merged else None)) for size in sizes)

    # What both have in common.

    def _read_records(
        self,
        preparation: Preparation,
        records: Records,
        options: PredictOptions,
        guard: Callable[[Table], None] = lambda _: None,
    ) -> CheckedInput:
        def read(keep: Sequence[str], strict: bool) -> tuple[Table, Table | None]:
            table, kept = preparation.reader.read_records(records, keep, strict)
            if not table.faults:
                guard(table)
            return table, kept

        if not (options.keep or options.future):
            options = replace(options, keep=preparation.reader.cell_names(records))
        return self._checked(preparation, read, options, records.name, is_in_memory=True)

    def _checked(
        self,
        preparation: Preparation,
        read: Callable[[Sequence[str], bool], tuple[Table, Table | None]],
        options: PredictOptions,
        where: str,
        *,
        is_in_memory: bool,
    ) -> CheckedInput:
        keep, additions = options.keep, self.additions(options)
        # Steps set these for each part of a record, so the input need not have them.
        of_parts = preparation.planner.part_fields.intersection(keep)
        prepared, kept = read_and_prepare(
            functools.partial(read, [name for name in keep if name not in of_parts]),
            functools.partial(preparation.prepare, is_in_memory=is_in_memory),
            preparation.document,
            where,
        )
        plan = prepared.plan
        self.check_plan(prepared.engine, plan)
        joiner = self._arrays.joiner(plan, self.tasks[0]) if self._arrays else None
        parts = Parts.of(plan, is_joined=joiner is not None)
        if of_parts:
            if unknown := sorted(of_parts - parts.own_fields):
                raise refusal("invalid-value", f"'{unknown[0]}' is made while predicting, and cannot be kept")
            fields = {**parts.table.fields, **(kept.fields if kept else {})}
            kept = replace(kept or plan.table, fields={name: fields[name] for name in keep})
        future = self.forecaster.future(plan) if options.future else None
        return CheckedInput(preparation, prepared, kept, parts, joiner, additions, future)

    def _answers(
        self, checked: CheckedInput, options: PredictOptions, cell: Callable[[Any], Any] = as_it_is
    ) -> Answers | FutureRows:
        kept, additions = checked.kept, checked.additions
        answers: Answers | FutureRows
        if checked.future:
            answers = FutureRows(checked.future, self.tasks, kept, options, additions, cell)
        else:
            answers = Answers(self.decoding, checked.plan, checked.parts, kept, options, additions, cell)
        self.predict(checked, answers, None)
        return answers

    @contextlib.contextmanager
    def _naming_records(self, records: Records, preparation: Preparation) -> Iterator[None]:
        try:
            yield
        except PipeError as error:
            raise about_records(error, records.name, preparation.reader.record_fields) from None

    def _opening_files(self, may_open: bool = True) -> contextlib.AbstractContextManager[None]:
        """What is fetched meanwhile is kept nowhere, and the program's pipelines then get their store back."""
        return lookups_through(TransientStore.in_place_of(self.run.store)) if may_open else contextlib.nullcontext()

    def _with_drift(self, checked: CheckedInput) -> CheckedInput:
        table, names = self._drift_scope(checked.plan)
        drift = list(self.run.profile.drift(table, names)) if table.length else []
        for claim in drift:
            notices.warning("warning[drift]: %s", claim)
        return replace(checked, drift=drift) if drift else checked

    def _drift_scope(self, plan: Plan) -> tuple[Table, set[str]]:
        """The rows and the fields that should be like those of the run's data."""
        table, names = plan.table, set(plan.fields or ()) & plan.table.fields.keys()
        if "drift" in self.spec.document.ignore:
            return table, set()
        if any(node.traits.kind == "expand" and node.traits.reads is None for node in plan.nodes):
            # A function that yields records is given the targets only to pass them on, and they may be placeholders.
            names -= {*self.supervision.targets}
        for part in registered_parts:
            table, names = part.drift_scope(plan, table, names)
        return table, names

    def check_plan(self, engine: Engine | None, plan: Plan) -> None:
        """Lets each kind of data check new input, through the `RunPart` that it has registered, and its rules."""
        for part in registered_parts:
            part.check_input(self.run.profile, self.spec.document, plan)
        # The rules are about how records lie beside each other, which matters only to a plan that is made for them.
        if engine and not _is_silent.get():
            for found in check_rules(RuleContext(engine.planner, only_plan=plan), "new data"):
                notices.warning("warning[%s]: %s", found.code, replace(found, hint=None))

    def tell_of_mix(self) -> None:
        if isinstance(mix := self.spec.document.source, Mix) and mix.has_unlike_steps:
            other = "`--set source.predict_as=NAME` chooses another"
            notices.warning("The input goes through the steps of part '%s'; %s.", mix.predicted_part, other)


def read_and_prepare(
    read: Callable[[bool], tuple[Table, Table | None]], prepare: Callable[[Table], T], document: Document, where: str
) -> tuple[T, Table | None]:
    """Also gives the kept fields. `read` is told whether to be strict, as an `InputReader` is. Raises PipeError."""
    # The first reading lets a field of whole numbers have gaps and fractions, which most steps can take.
    table, kept = read(False)
    check_table(table, document, where)
    with contextlib.suppress(PipeError):
        return prepare(table), kept
    # Some step cannot, so the second makes bad records of them.
    table, kept = read(True)
    check_table(table, document, where)
    return prepare(table), kept


def check_table(table: Table, document: Document, where: str) -> None:
    """Tells of its bad records. Raises PipeError if there are too many, or no others."""
    if not table.length:
        if table.faults:
            raise PipeError(*table.faults[:MOST_FAULTS_SHOWN])
        raise refusal("empty-dataset", "there are no records", where)
    limit = ErrorLimit(document, table)
    limit.check_source()
    for found in table.remarks:
        notices.info("%s", found)
    for fault in table.faults:
        limit.announce(fault)


def _refuse_unlike_types(table: Table, trained: Mapping[str, Field], sizes: Sequence[int]) -> None:
    """A gap in one input's whole numbers must not make floats of another's. Raises ReadApart with the like ones."""
    loosened = [name for name, it in table.fields.items() if it.is_float and not it.shape and trained[name].is_integer]
    if not loosened:
        return
    starts = np.cumsum([0, *sizes[:-1]])
    are_whole = [np.logical_and.reduceat(are_held(trained[name], table.all_values(name)), starts) for name in loosened]
    groups = np.unique(are_whole, axis=1, return_inverse=True)[1].ravel()
    if groups.any():
        raise ReadApart(groups.tolist())


def _has_nan(outputs: Sequence[np.ndarray]) -> np.ndarray:
    """For each record, whether any of its outputs is NaN."""
    return functools.reduce(np.logical_or, (np.isnan(values).reshape(len(values), -1).any(1) for values in outputs))
