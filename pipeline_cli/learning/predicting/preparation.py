"""Turns new data into batches of a run's features, and gives those to its model."""

from __future__ import annotations

import functools
import secrets
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pipeline_cli.compiler.passes.common import is_recordwise
from pipeline_cli.compiler.plan.error_limit import ErrorLimit
from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.core.diagnostics import PipeError
from pipeline_cli.core.fields import Field
from pipeline_cli.engine.bad_records import ErrorLog, RecordFailure
from pipeline_cli.engine.engine import Engine
from pipeline_cli.io.tables.table import Table
from pipeline_cli.learning.learner import TrainedModel
from pipeline_cli.learning.padding import paddings_to_trim, trimmed
from pipeline_cli.learning.predicting.additions import Additions
from pipeline_cli.learning.predicting.confinement import refuse_if_opens_paths, refuse_if_reads_names
from pipeline_cli.learning.predicting.inputs import InputReader
from pipeline_cli.learning.predicting.kernels import Kernels, is_by_record
from pipeline_cli.learning.predicting.planning import FileField, PredictionPlanner
from pipeline_cli.learning.predicting.records import record_diagnostic
from pipeline_cli.learning.runs.parts import array_output
from pipeline_cli.learning.runs.trained import TrainedRun
from pipeline_cli.learning.small_records import SMALL_RECORDS_AT_ONCE, is_small_record
from pipeline_cli.steps.blocks import KEY, POSITION_MASK, Block, Record, elements, in_multiples, pieces
from pipeline_cli.steps.decode import Decode

# A table with more records is worth a plan of its own, with which the engine reads ahead.
MOST_RECORDS_UNPLANNED = 1024
# Kernels are kept for this many sets of the fields' types. Whole numbers with a gap are floats, and so make another.
_TYPE_SETS_KEPT = 64


@dataclass(frozen=True)
class Prepared:
    """A table's plan, and what runs it."""

    plan: Plan
    blocks: Callable[[], Iterator[Block]]
    # None where the plan was made before the table came.
    engine: Engine | None = None


class Preparation:
    """How a run reads one form of input, and makes its features. It is built once, and safe on several threads."""

    def __init__(self, run: TrainedRun, contents: Sequence[FileField] = (), *, opens_files: bool = True) -> None:
        """The records hold the `contents` of these files. Raises PipeError if the steps cannot work so."""
        self.planner = PredictionPlanner(run, contents)
        outline, self.document = self.planner.outline, run.spec.document
        files = {**self.planner.files, **{it.name: it for it in contents}}
        refuse_if_reads_names(outline, contents, run.spec.path)
        if not opens_files:
            refuse_if_opens_paths(outline, self.planner.run)
        self.needed = outline.fields or frozenset()
        self.reader = InputReader(self.planner.run, self.needed, files, opens_files=opens_files)
        self.calls_function = any(node.traits.may_open_paths for node in outline.nodes)
        self._file_names = {it.node.id: name for name, it in files.items()}
        features = outline.result.schema.fields
        self._paddings = paddings_to_trim(self.document, features)
        self._is_small = len(outline.result.batch) == 1 and is_small_record(features.values())
        # A predicted array is brought back to the size of its record's file.
        self._needs_files = array_output(run.supervision.tasks[0]) is not None
        self._kernels = functools.lru_cache(_TYPE_SETS_KEPT)(self._kernels_for)
        self._is_by_record = is_by_record(outline) and not (self._needs_files and _computes_paths(outline))

    @functools.cached_property
    def can_merge(self) -> bool:
        """Whether several inputs may go through as one table, with no change to any record's answer."""
        nodes = self.planner.outline.nodes
        maps = [node for node in nodes if node.traits.kind == "map"]
        # A draw follows from a record's place, and a function of batches sees its neighbours.
        if not self._is_by_record or any(node.traits.random or not is_recordwise(node) for node in maps):
            return False
        batches = [node for node in nodes if node.traits.pads]
        varying = {name for node in batches for name, it in node.after.schema.fields.items() if not it.is_static}
        # A model that reads ids at any length ignores their padding. Of other padding, that is not known.
        return varying & self.planner.outline.result.schema.fields.keys() <= self._paddings.keys()

    def warm_up(self) -> None:
        """Builds the kernels for records of the usual types, and reads what records are joined with."""
        fields = self.reader.usual_fields()
        if self._is_by_record:
            self._kernels(tuple(fields.items()))

    def prepare(self, table: Table, *, is_in_memory: bool) -> Prepared:
        """Raises PipeError if a step cannot take the table's types."""
        limit = ErrorLimit(self.document, table)
        log = _RecordLog(limit, self._field_of) if is_in_memory else ErrorLog(limit)
        if self._is_by_record and table.length <= MOST_RECORDS_UNPLANNED:
            kernels = self._kernels(tuple(table.fields.items()))
            plan = kernels.plan_for(table, with_files=self._needs_files)
            return Prepared(plan, functools.partial(kernels.blocks, table, log))
        # What is remembered of a table goes by its key.
        engine = self.planner.engine(table if table.key else replace(table, key=secrets.token_hex(16)))
        engine.log = log
        plan = self.planner.plan(engine)
        return Prepared(plan, lambda: engine.program(plan).blocks(), engine)

    def outputs(
        self, prepared: Prepared, model: TrainedModel, additions: Additions
    ) -> Iterator[tuple[np.ndarray, dict[str, np.ndarray]]]:
        """Batches of the records' positions, with the model's outputs and what is added to those."""
        for batch in self._batches(prepared):
            positions = batch[KEY] & POSITION_MASK
            features = {name: batch[name] for name in self.planner.run.supervision.inputs}
            model.check_shapes(prepared.plan, features, int(positions[0]))
            outputs = model.predict(trimmed(features, self._paddings))
            yield positions, outputs | additions.arrays(model, features, outputs)

    def _batches(self, prepared: Prepared) -> Iterator[Record]:
        if not self._is_small:
            return elements(prepared.blocks())
        records = ({name: it.reshape(-1, *it.shape[2:]) for name, it in block.items()} for block in prepared.blocks())
        joined = in_multiples(records, SMALL_RECORDS_AT_ONCE)
        return (batch for block in joined for batch in pieces(block, SMALL_RECORDS_AT_ONCE))

    def _kernels_for(self, fields: tuple[tuple[str, Field], ...]) -> Kernels:
        engine = self.planner.engine(None, fields=dict(fields))
        return Kernels(engine, self.planner.plan(engine))

    def _field_of(self, failure: RecordFailure) -> str | None:
        """The one field of the records that a failed step's input comes from, if there is just one."""
        if failure.node.id in self._file_names:
            return self._file_names[failure.node.id]
        nodes, names = self.planner.outline.nodes, set(failure.node.traits.reads or ())
        place = next((place for place, node in enumerate(nodes) if node.id == failure.node.id), 0)
        for node in reversed(nodes[:place]):
            if written := names & node.written().keys():
                lineage = node.step.lineage(node)
                names = names - written | {it for name in written for it in lineage.get(name, node.traits.reads or ())}
        return names.pop() if len(names) == 1 else None


class _RecordLog(ErrorLog):
    """Names a failure by the number of its record, and by its field."""

    def __init__(self, limit: ErrorLimit, field_of: Callable[[RecordFailure], str | None]) -> None:
        super().__init__(limit)
        self._field_of = field_of

    def error_for(self, failure: RecordFailure) -> PipeError:
        table, field = self._limit.table, self._field_of(failure)
        found, place = failure.diagnostic(table), table.row_fault(failure.position, "", "")
        if found.file != place.file:
            found = replace(found, message=f"{found.where}: {found.message}", file=place.file)
        if field and found.code == "unreadable-file":
            found = replace(found, message=f"'{field}' cannot be read: {found.message}", hint=None)
        return PipeError(record_diagnostic(found, place.line or 0, field))


def _computes_paths(plan: Plan) -> bool:
    """Whether a `decode` reads a field that an earlier step has set."""
    return any(
        isinstance(node.step, Decode) and any(node.step.field in it.written() for it in plan.nodes[:place])
        for place, node in enumerate(plan.nodes)
    )
