"""Plans the steps that make a run's features from new records, and finds the files that those steps decode."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pipeline_cli.compiler.plan.dependencies import nodes_for
from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.compiler.plan.planner import Planner
from pipeline_cli.compiler.plan.sequence import ListedStep, with_batch
from pipeline_cli.core.diagnostics import SpecError, refusal
from pipeline_cli.core.fields import Field, Schema
from pipeline_cli.core.kinds import BYTES, PATH
from pipeline_cli.engine.engine import Engine
from pipeline_cli.io.store.transient import TransientStore
from pipeline_cli.io.tables.table import Table
from pipeline_cli.learning.predicting.parts import fields_of_parts
from pipeline_cli.learning.predicting.unlabelled import expanding_only
from pipeline_cli.learning.runs.trained import TrainedRun
from pipeline_cli.steps.base import PREDICT, Node
from pipeline_cli.steps.computed.map import Map
from pipeline_cli.steps.decode import Decode
from pipeline_cli.steps.fields.columns import Rename


@dataclass(frozen=True)
class FileField:
    """A field of new records that stands for a file, which the node of a `decode` reads."""

    name: str
    node: Node
    # The id of the `map` that works out its path, if the source does not hold that.
    computed_by: str | None = None
    # Whether it is a list of files, which a step takes apart.
    holds_lists: bool = False

    def is_list(self, value: object) -> bool:
        return self.holds_lists and isinstance(value, list | tuple | np.ndarray)

    @property
    def step(self) -> Decode:
        assert isinstance(self.node.step, Decode)
        return self.node.step

    @property
    def is_under_root(self) -> bool:
        """Whether the source had its paths as plain text, which start at the `root` and not the current folder."""
        return self.node.before.schema.fields[self.step.field].kind not in (PATH, BYTES)


class PredictionPlanner:
    """Plans a run's steps, with its fitted values, for new data."""

    def __init__(self, run: TrainedRun, contents: Sequence[FileField] = ()) -> None:
        """The records hold the `contents` of these files in place of their paths."""
        held = {it.name: Field("string", run.source_fields.get(it.name, Field()).shape, BYTES) for it in contents}
        self.run = replace(run, source_fields=run.source_fields | held) if held else run
        self._contents = contents

    def engine(self, table: Table | None, split: str = PREDICT, fields: Mapping[str, Field] | None = None) -> Engine:
        """For all of a table as one split. With no table, for the source's `fields`."""
        run = self.run
        if table is None:
            planner = Planner(
                run.spec, run.store, Table({}, {}, 0, ""), Schema(fields or run.source_fields), {split: None}
            )
        else:
            # Nothing that the steps make of new data is stored.
            store = TransientStore.in_place_of(run.store)
            planner = Planner(run.spec, store, table, table.schema, {split: np.arange(table.length)})
        planner.learned |= run.fitted
        planner.steps = [self._for_new_data(listed) for listed in planner.steps]
        for file in self._contents:
            if file.computed_by:
                planner.steps = _without_expression(planner.steps, file.computed_by, file.name)
        return Engine(planner)

    def _for_new_data(self, listed: ListedStep) -> ListedStep:
        """A step that names all of the run's held-out splits applies to new data too, or that would be unlike them.

        That is not so for a step of one split, which may mend that split's file, nor for one that selects or augments.
        """
        step, named = listed.step, {*(listed.step.splits or ())}
        if len(named) < 2 or step.applies_to(PREDICT) or step.train_only or step.selects_records:
            return listed
        if not named >= {*self.run.splits()} - {"train"}:
            return listed
        return replace(listed, step=step.model_copy(update={"splits": [*sorted(named), "eval"]}))

    def plan(self, engine: Engine) -> Plan:
        """Without steps that drop, repeat or reorder records, and without work that only the target needs."""
        steps, outline = self._steps
        features = self.run.supervision.inputs
        plan = self._planned(engine, expanding_only(features, steps, outline) if outline else steps)
        nodes, needed = nodes_for(plan.nodes, features)
        schema = Schema({name: plan.result.schema.fields[name] for name in features})
        return replace(plan, nodes=nodes, result=replace(plan.result, schema=schema), fields=needed, store_budget=0)

    @functools.cached_property
    def outline(self) -> Plan:
        """The plan for records of the source's own types, with no data."""
        return self.plan(self.engine(None))

    @functools.cached_property
    def part_fields(self) -> frozenset[str]:
        """The fields that a step such as `explode` sets."""
        nodes = [node for node in self.outline.nodes if node.traits.kind == "expand"]
        return fields_of_parts(nodes, self.run.source_fields)

    @functools.cached_property
    def files(self) -> dict[str, FileField]:
        """By their names in the records."""
        nodes = self.outline.nodes
        found = (_file_field(node, nodes[:place]) for place, node in enumerate(nodes) if isinstance(node.step, Decode))
        return {it.name: it for it in found if it.computed_by or it.name in self.run.source_fields}

    @functools.cached_property
    def _steps(self) -> tuple[list[ListedStep], Plan | None]:
        """The steps that new records go through, and if one of them expands, their plan with no data."""
        # Placing the added steps plans the spec's own, and counting their records could need the targets.
        engine = self.engine(None)
        own = engine.planner.steps
        # A filter stays if a later step looks up the rows around each one, as a window of the last 7 days does.
        last_lookup = max((number for number, listed in enumerate(own) if listed.step.neighbourhood), default=0)
        steps = [
            listed
            for number, listed in enumerate(own)
            if not listed.step.selects_records or (number < last_lookup and listed.step.effect == "filter")
        ]
        steps = with_batch(self.run.supervision.prepared(engine.planner, steps), PREDICT)
        expands = any(listed.step.effect == "expand" for listed in steps)
        return steps, self._planned(self.engine(None), steps) if expands else None

    def _planned(self, engine: Engine, steps: Sequence[ListedStep]) -> Plan:
        plan, file = engine.resolved_plan(lambda split: engine.planner.plan(split, steps), PREDICT), self.run.spec.path
        for name in self.run.supervision.features:
            try:
                plan.result.schema.need(name)
            except SpecError:
                raise refusal("unknown-field", f"the feature '{name}' is made only in train", file) from None
        if any(node.step.effect == "unbatch" and not node.before.batch for node in plan.nodes):
            raise refusal("invalid-order", "`unbatch` splits each record, so none has one prediction", file)
        return plan


def _file_field(decode: Node, earlier: Sequence[Node]) -> FileField:
    """Follows the field that a `decode` reads back to the source, or to the expression that makes it."""
    assert isinstance(decode.step, Decode)
    name, holds_lists = decode.step.field, False
    for node in reversed(earlier):
        if name in node.written() and isinstance(node.step, Rename):
            [name] = node.step.lineage(node)[name]
        elif name in node.written() and isinstance(node.step, Map) and node.step.fields:
            return FileField(name, decode, node.id)
        holds_lists = bool(node.before.schema.fields.get(name, Field()).shape)
    return FileField(name, decode, None, holds_lists)


def _without_expression(steps: Sequence[ListedStep], id_: str, name: str) -> list[ListedStep]:
    """The steps, of which the `map` with this id no longer sets the field."""
    result = []
    for listed in steps:
        if listed.id != id_ or not isinstance(listed.step, Map):
            result.append(listed)
        elif others := {key: text for key, text in (listed.step.fields or {}).items() if key != name}:
            result.append(replace(listed, step=listed.step.model_copy(update={"fields": others})))
    return result
