"""The planner, which builds each split's plan from a spec and the index of its source.

The index is the source's table of columns, such as paths and labels, which can be had without opening any record.

It goes through the steps in order, and asks each what the stream will be after it. No record is read. A step that
can only be fitted by running is left `pending` in the plan: the engine runs it, calls `Planner.learn`, and asks for
the plan again.
"""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from pipeline_cli.compiler.plan import duplicates
from pipeline_cli.compiler.plan.mixing import mixed
from pipeline_cli.compiler.plan.parts import (
    SOURCE_FIELDS,
    adding_constants,
    spec_of_part,
    steps_for_new_data,
    steps_of_part,
    with_filter_answered,
)
from pipeline_cli.compiler.plan.plan import PendingStep, Plan
from pipeline_cli.compiler.plan.sequence import ListedStep, numbered, with_pairs_merged, with_shuffles_before_repeats
from pipeline_cli.compiler.plan.splitting.opened_files import Identities, opened_files
from pipeline_cli.compiler.plan.splitting.splits import divide, splits_of
from pipeline_cli.compiler.plan.views import with_views
from pipeline_cli.compiler.spec.document import Document
from pipeline_cli.compiler.spec.loading import Spec
from pipeline_cli.core.diagnostics import Diagnostic, PipeError, SpecError
from pipeline_cli.core.edits import KeyPath
from pipeline_cli.core.fields import UNBOUNDED, UNKNOWN, Count, Schema
from pipeline_cli.core.options import SPLITS
from pipeline_cli.core.registry import ExtensionPoint
from pipeline_cli.io.locations.lookup_cache import reset_lookup_cache
from pipeline_cli.io.store.fingerprints import digest_array
from pipeline_cli.io.store.store import Store
from pipeline_cli.io.tables.table import Table
from pipeline_cli.sources.base import ReadContext
from pipeline_cli.sources.mix import Mix, MixedTable
from pipeline_cli.steps.base import Node, Scope, Step, refuse_after_regrouping
from pipeline_cli.steps.chance import node_with_chance
from pipeline_cli.steps.computed.filter import LeaveOutUnreadable
from pipeline_cli.steps.duplicates.dedupe import Dedupe
from pipeline_cli.steps.expanding.base import Expanding, records_reaching
from pipeline_cli.steps.expansion import Expansion
from pipeline_cli.steps.flow import Flow
from pipeline_cli.steps.kernels import RecordError
from pipeline_cli.steps.mixing.in_parts import refuse_in_part
from pipeline_cli.steps.plugin_errors import plugin_errors
from pipeline_cli.steps.read_records import ReadRecords, indexed_fields
from pipeline_cli.steps.views import Views


def step_keys(step: Step, number: int | None) -> KeyPath:
    """Where the spec has the step. Added steps are there because of `train`."""
    return ("train",) if number is None else ("transforms", number, *step.outer_keys, step.name)


def _read_context(document: Document, store: Store, tolerant: bool) -> ReadContext:
    """With what the spec's targets and steps need of the source's columns."""
    targets = document.train.targets if document.train else {}
    tags = tuple(name for name, options in targets.items() if options.separator or options.task == "multilabel")
    labels = tuple(name for name, options in targets.items() if options.task == "classification")
    return ReadContext(store, tolerant, tags=tags, labels=labels).followed_by(document.transforms)


@dataclass(eq=False)
class Planner:
    """A spec whose source has been opened and split, and from which plans are built. Start with `Planner.open`.

    It remembers fitted values, so that every split is prepared with those of train.
    """

    spec: Spec
    store: Store
    table: Table
    # The schema of the source, which is all there is when `rows` holds None.
    schema: Schema
    # Each split's positions in the table. None if the data was not opened.
    rows: Mapping[str, np.ndarray | None]
    # What steps have learnt, by their ids. Building a plan adds whatever the index can tell.
    learned: dict[str, Any] = field(default_factory=dict)
    # Errors found while building. A plan that added to them is fit only for further checks.
    errors: dict[Diagnostic, None] = field(default_factory=dict)
    # By the split and the steps so far. Plans that begin alike share that work, and their columns.
    plans: dict[tuple[Any, ...], Plan] = field(default_factory=dict)

    @classmethod
    def open(cls, spec: Spec, *, with_data: bool = True, tolerant: bool = False) -> Planner:
        """Reads the source's index and divides it. Raises PipeError if the source cannot be read."""
        document, store = spec.document, Store.from_environment(enabled=spec.document.runtime.store)
        source = document.source
        table = source.unread_table() if isinstance(source, Mix) else Table({}, {}, 0, "")
        try:
            if with_data:
                reset_lookup_cache(store)
                table = source.read(_read_context(document, store, tolerant or document.on_error == "skip"))
            schema = table.schema if with_data else source.outline()
        except SpecError as error:
            raise spec.refusal(error.under("source")) from None
        if table.faults and not table.length:
            raise PipeError(*table.faults[:20])
        if table.fetch and document.runtime.service:
            message, hint = "the service's workers cannot read this program's data set", "Give a table, or files."
            raise spec.refusal(SpecError("not-on-service", message, hint, ("runtime", "service")))
        planner = cls(spec, store, table, schema, {})
        try:
            names = splits_of(table, source, document.split, with_data=with_data)
            if with_data:
                planner.rows = divide(table, source, document.split, document.seed, planner.files_of_parts)
            else:
                planner.rows = dict.fromkeys(names)
        except SpecError as error:
            planner.errors[spec.locate(error.under("split"))] = None
            planner.rows = divide(table, source, None, 0) if with_data else {"train": None}
        return planner

    @functools.cached_property
    def steps(self) -> list[ListedStep]:
        if self.spec.part is not None:
            return steps_of_part(self.spec)
        own = numbered(self.spec.document.transforms)
        if isinstance(self.spec.document.source, Mix) and not self.parts:
            return [*steps_for_new_data(self.spec, self.schema.fields, self.learned), *own]
        return own

    @functools.cached_property
    def parts(self) -> dict[str, Planner]:
        """For a mix, a planner of each part by itself. They share this one's fitted values and errors."""
        if not isinstance(whole := self.table, MixedTable):
            return {}
        parts = {}
        for name, table in whole.parts.items():
            spec = spec_of_part(self.spec, name)
            rows = {split: None if it is None else whole.rows_in(name, it) for split, it in self.rows.items()}
            schema = table.schema if whole.fields else spec.document.source.outline()
            parts[name] = Planner(spec, self.store, table, schema, rows, self.learned, self.errors)
        return parts

    def files_of_parts(self) -> dict[str, list[Identities]]:
        """For a mix, the files that are opened for each part's records, in the part or after the mix."""
        mix, found = self.spec.document.source, {}
        assert isinstance(mix, Mix) and isinstance(self.table, MixedTable)
        for name, table in self.table.parts.items():
            # The splits depend on the answer, so all records are planned as one, and errors are left to the real plans.
            spec, rows = spec_of_part(self.spec, name), {"train": np.arange(table.length)}
            part = Planner(spec, self.store, table, table.schema, rows)
            steps = [*part.steps, adding_constants(mix, name), *numbered(self.spec.document.transforms)]
            found[name] = list(opened_files(steps, functools.partial(part.plan, "train")))
        return found

    @functools.cached_property
    def _has_followers(self) -> bool:
        """Whether some field must move when another is cropped or turned, as a mask must with its image."""
        in_source = any(field.kind.follows_geometry for field in self.schema.fields.values())
        return in_source or any(listed.step.adds_follower for listed in self.steps)

    def learn(self, key: str, value: Any) -> None:
        """Records what a pending step has found by running."""
        self.learned[key] = value
        if isinstance(value, Expansion) and value.learned is not None:
            self.learned.setdefault(key.partition("@")[0], value.learned)
        self.plans.clear()

    def plan(self, split: str, steps: Sequence[ListedStep] | None = None, *, one_pass: bool = False) -> Plan:
        """The split's plan, of the spec's own steps unless others are given. `one_pass` leaves out repeats."""
        steps = self.steps if steps is None else steps
        if one_pass:
            steps = [listed for listed in steps if listed.step.effect != "repeat"]
        key = ("whole", split, *map(_plan_key, steps))
        if key not in self.plans:
            if split != "train" and "train" in self.rows:
                self.plan("train", steps)
            plan = _PlanBuilder(self, split, steps).build(self._arranged(steps, split))
            self.plans[key] = plan if self._may_store(plan) else plan.without_store()
        return self.plans[key]

    def _may_store(self, plan: Plan) -> bool:
        """What is made of a program's own objects reaches the disk only if it comes from files, or the spec asks."""
        if not self.table.is_in_memory:
            return True
        is_asked = "store" in self.spec.document.runtime.model_fields_set
        is_due = is_asked or any(node.traits.opens or node.traits.persists for node in plan.nodes)
        return is_due and not self.table.may_change

    def _arranged(self, steps: Sequence[ListedStep], split: str) -> list[ListedStep]:
        steps = with_shuffles_before_repeats(steps, split)
        if self.table.fetch:
            steps = [ListedStep(ReadRecords.fetching(self.table.fetch), "source:read"), *steps]
        # Two steps that run as one, such as a fast decode and its crop, would not crop those fields too.
        return steps if self._has_followers else with_pairs_merged(steps, split)


# Given the plan so far and the step that comes next, the steps to put between them. It may raise SpecError.
# The next step has been fitted by then, and so does not see what they do.
Insertion = Callable[[Planner, Plan, ListedStep], Iterable[ListedStep]]
registered_insertions = ExtensionPoint[Insertion]("insertions")


def _plan_key(listed: ListedStep) -> tuple[Any, ...]:
    return listed.id, str(listed.step), str(listed.step.splits)


def _rows_before(split: str, rows: Mapping[str, np.ndarray | None]) -> np.ndarray:
    """Train comes before validation, and both before test."""
    earlier = [rows.get(name) for name in SPLITS[: SPLITS.index(split)]] if split in SPLITS else []
    return np.concatenate([np.zeros(0, np.int64), *(it for it in earlier if it is not None)])


class _PlanBuilder:
    """One plan, as it grows step by step."""

    def __init__(self, planner: Planner, split: str, written: Sequence[ListedStep]) -> None:
        """`written` are the steps before they were arranged for this split."""
        document, table, rows = planner.spec.document, planner.table, planner.rows[split]
        self._planner, self._written = planner, written
        # Only then does it read other splits' records, so a plan of the steps before, as for `dedupe`, has its own.
        self._looks_back = split != "train" and any(
            near.looks_back for it in written if (near := it.step.neighbourhood)
        )
        targets = document.train.targets if document.train else {}
        ignored = {name: options.ignore_class for name, options in targets.items()}
        order_by = document.split.order_by if document.split else None
        backbone = document.train.model.backbone if document.train and document.train.model else None
        self._scope = Scope(split, document.on_error == "skip", ignored, order_by, backbone)
        flow = Flow(planner.schema, Count(UNBOUNDED, exact=False))
        if rows is not None:
            flow, indexed = replace(flow, source_table=table), indexed_fields(table, document.transforms)
            if any(step.neighbourhood for step in document.transforms):
                flow = replace(flow, earlier=_rows_before(split, planner.rows))
                rows = np.union1d(flow.earlier, rows) if self._looks_back else rows
            index = {name: functools.partial(table.columns.__getitem__, name) for name in indexed}
            flow = replace(
                flow, count=Count(len(rows)), index=index, positions=rows, fit_rows=rows, length=table.length
            )
        self._plan = Plan(
            name=str(document.name),
            split=split,
            seed=document.seed,
            table=table,
            rows=flow.fit_rows,
            source=flow,
            nodes=(),
            result=flow,
            store_budget=planner.store.budget,
            on_service=bool(document.runtime.service),
        )
        self._unmixed = self._plan
        self._added: tuple[ListedStep, ...] = ()

    def build(self, steps: Sequence[ListedStep]) -> Plan:
        key: tuple[Any, ...] = (self._scope.split, self._looks_back)
        if self._planner.parts:
            self._plan = self._planner.plans.get(key) or self._planner.plans.setdefault(key, self._mixed())
        for listed in steps:
            key = (*key, _plan_key(listed))
            if key not in self._planner.plans:
                self._add_step(listed)
            self._plan = self._planner.plans.setdefault(key, self._plan)
            self._added = (*self._added, listed)
        return self._plan

    def _mixed(self) -> Plan:
        planner, mix = self._planner, self._planner.spec.document.source
        assert isinstance(mix, Mix)
        planner.learned[SOURCE_FIELDS] = {name: list(part.schema.fields) for name, part in planner.parts.items()}
        parts = {name: part.plan(self._scope.split) for name, part in planner.parts.items()}
        # A part that has an error is not worth comparing with the others.
        if not planner.errors:
            try:
                return mixed(self._plan, mix, parts, self._scope, planner.store)
            except SpecError as error:
                planner.errors[planner.spec.locate(error.under("source", "parts"))] = None
        return replace(self._plan, result=self._plan.result.opaque().thinned())

    def _add_step(self, listed: ListedStep) -> None:
        planner, step, plan = self._planner, listed.step, self._plan
        try:
            with plugin_errors(step):
                # The step learns of `train` first, since that may decide what it has to fit.
                self._add_nodes_of(replace(listed, step=step.within(self._scope)))
            return
        except SpecError as error:
            if error.code == "invalid-order" and plan.awaits_repeats and plan.result.length is not None:
                # It may lack only a count or a fitted value that `dedupe` holds up, so the data has no say for now.
                self._plan = replace(plan, result=replace(plan.result, index={}, positions=None, length=None))
                self._add_step(listed)
                return
            planner.errors[planner.spec.locate(error.under(*step_keys(step, listed.number)))] = None
        except RecordError as bad:
            planner.errors[self._plan.table.fault(bad.key or 0, str(bad.code), bad.message, bad.hint)] = None
        self._plan = replace(self._plan, result=_after_error(self._plan.result, step))

    def _add_nodes_of(self, listed: ListedStep) -> None:
        step, is_part = listed.step, self._planner.spec.part is not None
        if is_part and step.applies_to(self._scope.split):
            refuse_in_part(step, self._plan.result, is_complete=not (self._plan.pending or self._planner.errors))
        if self._plan.parts and step.effect == "cache" and self._scope.split == "train" and step.applies_to("train"):
            message = "'cache' would give the first epoch of the mix again and again"
            raise SpecError("invalid-order", message, "Remove it: the store keeps decoded records without being asked.")
        learned = self._learned(listed)
        for insertion in registered_insertions:
            for inserted in insertion(self._planner, self._plan, listed):
                self._add_step(inserted)
        if isinstance(step, Views) and step.applies_to(self._scope.split):
            self._plan = with_views(self._plan, listed, self._scope, self._extended, self._planner.learned)
        elif isinstance(step, Dedupe) and step.applies_to(self._scope.split):
            self._add_dedupe(listed, duplicates.in_spec(step, listed.number, self._planner.spec.document))
        elif step.applies_to(self._scope.split):
            # Defaults that depend on the input, such as the fields to work on, are filled in here.
            flow = self._plan.result
            settled, scope = step.settled(flow), replace(self._scope, learned=learned)
            if first := settled.preceded_by(flow, scope):
                self._add_node(ListedStep(first, f"{listed.id}:{first.name}", listed.number), self._scope)
            if isinstance(settled, Expanding):
                self._add_expanding(replace(listed, step=settled), settled)
            else:
                self._add_node(replace(listed, step=settled), scope)
                if is_part and self._plan.nodes[-1].filters_by_running and flow.length is not None:
                    self._plan = with_filter_answered(self._plan, self._planner.learned)
        # What a step says of its fields, such as that one is a mask, holds also in splits that it skips.
        self._plan = replace(self._plan, result=step.declare(self._plan.result))

    def _add_expanding(self, listed: ListedStep, step: Expanding) -> None:
        """If only running can count its children, the step is marked as pending."""
        planner, earlier, flow = self._planner, self._plan.nodes, self._plan.result
        scope = replace(self._scope, learned=planner.learned.get(listed.id), reaching=records_reaching(earlier, flow))
        step.check_place(earlier, flow, scope)
        # Prediction and folds bring other records to the same step.
        key = f"{listed.id}@{scope.split}:{digest_array(flow.fit_rows)}"
        can_count = flow.length is not None and not planner.errors
        if can_count and key not in planner.learned and (found := step.expand(flow, scope, planner.store, earlier)):
            planner.learned[key] = found
        expansion = planner.learned.get(key) if can_count else None
        self._add_node(listed, replace(scope, expansion=expansion))
        plan = self._plan
        if expansion:
            table = replace(plan.table, source_positions=plan.result.source_positions)
            self._plan = replace(plan, table=table, left_out=(*plan.left_out, *expansion.left_out))
        elif can_count and plan.pending is None:
            self._plan = replace(plan, pending=PendingStep(step, key, listed.number, earlier, flow, plan.nodes[-1]))

    def _add_dedupe(self, listed: ListedStep, step: Dedupe) -> None:
        """Unless the repeats are known or quickly found, the step is marked as pending."""
        planner, plan, flow = self._planner, self._plan, self._plan.result
        step = step.settled(flow)
        step.infer(flow, self._scope)
        duplicates.check_place(step, plan)
        key = f"{listed.id}@{plan.split}:{digest_array(flow.fit_rows)}"
        can_compare = flow.length is not None and not planner.errors and plan.pending is None
        earlier = duplicates.steps_before(self._written, listed.id)
        if can_compare and key not in planner.learned:
            held_out = [planner.plan(split, earlier) for split in duplicates.held_out_for(plan.split, planner.rows)]
            if (found := duplicates.repeats_in_small_index(step, [plan, *held_out])) is not None:
                planner.learned[key] = found
        if can_compare and key in planner.learned:
            repeats = planner.learned[key]
            step = step.leaving_out(repeats)
            if parts := duplicates.parts_without(plan, step, listed.id, repeats):
                self._mix_again(parts)
        elif can_compare:
            pending = PendingStep(step, key, listed.number, plan.nodes, flow, steps_before=earlier)
            self._plan = replace(plan, pending=pending)
        self._add_node(replace(listed, step=step), self._scope)

    def _mix_again(self, parts: Mapping[str, Plan]) -> None:
        """Plans the steps so far once more, on these plans of the parts."""
        mix = self._planner.spec.document.source
        assert isinstance(mix, Mix)
        try:
            plan = mixed(self._unmixed, mix, parts, self._scope, self._planner.store)
        except SpecError as error:
            raise SpecError(error.code, f"without its repeats, {error.message}", error.hint) from None
        self._plan = self._extended(plan, self._added)

    def _extended(self, plan: Plan, steps: Sequence[ListedStep]) -> Plan:
        """Another plan with these steps after its own. The plan that is being built stays as it is."""
        branch = copy.copy(self)
        branch._plan, branch._added = plan, ()
        for listed in steps:
            branch._add_step(listed)
            branch._added = (*branch._added, listed)
        return branch._plan

    def _learned(self, listed: ListedStep) -> Any:
        """The step's fitted values. If only running can find them, the step is marked as pending."""
        step, planner, split, flow = listed.step, self._planner, self._scope.split, self._plan.result
        # "values" are fitted once, on train. A "trace" runs a user's function on each split's own types and shapes.
        what = step.learns()
        key = f"{listed.id}@{split}" if what == "trace" else listed.id
        if not what or key in planner.learned:
            return planner.learned.get(key)
        if what == "values" and "train" not in planner.rows:
            raise SpecError("invalid-value", f"'{step.name}' is fitted on train, which this spec does not have")
        learns_here = split == "train" if what == "values" else step.applies_to(split)
        if not learns_here:
            return None
        found = None if planner.errors else step.learn(flow)
        if found is not None:
            planner.learned[key] = found
        elif self._plan.pending is None:
            self._plan = replace(self._plan, pending=PendingStep(step, key, listed.number, self._plan.nodes, flow))
        return found

    def _add_node(self, listed: ListedStep, scope: Scope) -> None:
        step, flow, planner = listed.step, self._plan.result, self._planner
        # In a part of a mix, leaving records out beforehand would change the turns of the others.
        if scope.skip_errors and flow.positions is not None and not flow.expansions and planner.spec.part is None:
            bad = step.known_bad_records(planner.store, planner.table, flow)
            if bad is not None and np.isin(flow.positions, flow.fit_rows).all():
                keep = np.ones(flow.length or 0, bool)
                keep[list(bad)] = False
                scope = replace(scope, skip_errors=False)
                self._add_node(ListedStep(LeaveOutUnreadable.keeping(keep), f"{listed.id}:audit"), scope)
                self._plan = replace(self._plan, left_out=(*self._plan.left_out, *bad.items()))
                flow = self._plan.result
        after = step.infer(flow, scope)
        # For a filter that the index can answer, `keep` says which records pass, and so keeps the count exact.
        node = Node(step, listed.id, listed.number, scope, flow, after, step.traits(flow, scope), step.keep(flow))
        node = node_with_chance(node)
        if node.traits.reads_others:
            refuse_after_regrouping(step, self._plan.nodes)
        self._plan = replace(self._plan, nodes=(*self._plan.nodes, node), result=node.after)


def _after_error(flow: Flow, step: Step) -> Flow:
    """Forgets types but not names, so that later steps are still checked, and no error is echoed."""
    added = step.adds()
    fields = dict.fromkeys([*flow.schema.fields, *(added or ())], UNKNOWN)
    return replace(flow.thinned(), schema=Schema(fields, flow.schema.open or added is None), index={})
