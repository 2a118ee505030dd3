"""Builds each split's plan from a spec and its source's index."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from pipeline_cli.compiler.plan.audit_results import known_bad_records
from pipeline_cli.compiler.plan.plan import PendingStep, Plan
from pipeline_cli.compiler.plan.sequence import ListedStep, numbered, with_pairs_merged, with_shuffles_before_repeats
from pipeline_cli.compiler.plan.splitting.splits import divide, split_names
from pipeline_cli.compiler.spec.document import Document
from pipeline_cli.compiler.spec.loading import Spec
from pipeline_cli.core.diagnostics import Diagnostic, KeyPath, PipeError, SpecError
from pipeline_cli.core.fields import UNBOUNDED, UNKNOWN, Count, Schema
from pipeline_cli.io.locations.lookup_cache import reset_lookup_cache
from pipeline_cli.io.store.store import Store
from pipeline_cli.io.tables.table import Table
from pipeline_cli.learning.tasks import task_for
from pipeline_cli.modalities.image.steps.mixing import is_mixed
from pipeline_cli.modalities.time.series_gaps import carrying_forward
from pipeline_cli.sources.base import ReadContext
from pipeline_cli.steps.base import Node, Scope, Step
from pipeline_cli.steps.computed.filter import LeaveOutUnreadable
from pipeline_cli.steps.decode import Decode
from pipeline_cli.steps.fields.multi_hot import MultiHot
from pipeline_cli.steps.flow import Flow
from pipeline_cli.steps.kernels import RecordError
from pipeline_cli.steps.stream.batching import Batch
from pipeline_cli.steps.stream.repeat import Repeat


def step_keys(step: Step, number: int | None) -> KeyPath:
    """Where the spec has the step. Added steps are there because of `train`."""
    return ("train",) if number is None else ("transforms", number, step.name)


def _tag_fields(document: Document) -> tuple[str, ...]:
    """Those that the spec says are cut into tags."""
    targets = document.train.targets if document.train else {}
    encoded = (name for step in document.transforms if isinstance(step, MultiHot) for name in step.fields)
    return *encoded, *(name for name, options in targets.items() if options.separator or options.task == "multilabel")


@dataclass(eq=False)
class Planner:
    spec: Spec
    store: Store
    table: Table
    # The schema of the source, which is all there is when `rows` holds None.
    schema: Schema
    rows: Mapping[str, np.ndarray | None]
    # What steps have learnt, by their ids. Building a plan adds whatever the index can tell.
    learned: dict[str, Any] = field(default_factory=dict)
    # Mistakes found while building. A plan that added to them is fit only for further checks.
    errors: dict[Diagnostic, None] = field(default_factory=dict)
    # By the split and the steps so far. Plans that begin alike share that work, and their columns.
    plans: dict[tuple[Any, ...], Plan] = field(default_factory=dict)

    @classmethod
    def open(cls, spec: Spec, *, with_data: bool = True, tolerant: bool = False) -> Planner:
        """Reads the source's index and divides it. Raises PipeError if the source cannot be read."""
        document, store = spec.document, Store.from_environment(enabled=spec.document.runtime.store)
        source, table = document.source, Table({}, {}, 0, "")
        try:
            if with_data:
                reset_lookup_cache(store)
                table = source.read(
                    ReadContext(store, tolerant or document.on_error == "skip", tags=_tag_fields(document))
                )
            schema = table.schema if with_data else source.outline()
        except SpecError as error:
            raise spec.refusal(error.under("source")) from None
        if table.faults and not table.length:
            raise PipeError(*table.faults[:20])
        planner = cls(spec, store, table, schema, {})
        try:
            names = split_names(document.split, list(table.splits or source.named_splits()), schema)
            planner.rows = divide(table, source, document.split, document.seed) if with_data else dict.fromkeys(names)
        except SpecError as error:
            planner.errors[spec.locate(error.under("split"))] = None
            planner.rows = divide(table, source, None, 0) if with_data else {"train": None}
        return planner

    @functools.cached_property
    def steps(self) -> list[ListedStep]:
        return numbered(self.spec.document.transforms)

    @functools.cached_property
    def _has_masks_or_boxes(self) -> bool:
        has_masks = any(isinstance(it.step, Decode) and it.step.format == "mask" for it in self.steps)
        return has_masks or any(field_spec.kind.follows_geometry for field_spec in self.schema.fields.values())

    def learn(self, key: str, value: Any) -> None:
        self.learned[key] = value
        self.plans.clear()

    def plan(self, split: str, steps: Sequence[ListedStep] | None = None, *, one_pass: bool = False) -> Plan:
        steps = self.steps if steps is None else steps
        if one_pass:
            steps = [listed for listed in steps if not isinstance(listed.step, Repeat)]
        key = ("whole", split, *map(_plan_key, steps))
        if key not in self.plans:
            if split != "train" and "train" in self.rows:
                self.plan("train", steps)
            self.plans[key] = _PlanBuilder(self, split).build(self._arranged(steps, split))
        return self.plans[key]

    def _arranged(self, steps: Sequence[ListedStep], split: str) -> list[ListedStep]:
        steps = with_shuffles_before_repeats(steps, split)
        # A merged decode and crop moves the image alone, and would leave behind what follows it without being named.
        return steps if self._has_masks_or_boxes else with_pairs_merged(steps, split)


def _plan_key(listed: ListedStep) -> tuple[Any, ...]:
    return listed.id, str(listed.step), str(listed.step.splits)


class _PlanBuilder:
    """One plan, as it grows step by step."""

    def __init__(self, planner: Planner, split: str) -> None:
        document, table, rows = planner.spec.document, planner.table, planner.rows[split]
        self._planner = planner
        self._targets = document.train.targets if document.train else {}
        ignored = {name: options.ignore_class for name, options in self._targets.items()}
        order_by = document.split.order_by if document.split else None
        backbone = document.train.model.backbone if document.train and document.train.model else None
        self._scope = Scope(split, document.on_error == "skip", ignored, order_by, backbone)
        flow = Flow(planner.schema, Count(UNBOUNDED, exact=False))
        if rows is not None:
            index = {name: functools.partial(table.columns.__getitem__, name) for name in table.columns}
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

    def build(self, steps: Sequence[ListedStep]) -> Plan:
        key: tuple[Any, ...] = (self._scope.split,)
        for listed in self._with_early_encodings(steps):
            key = (*key, _plan_key(listed))
            if key not in self._planner.plans:
                self._add_step(listed)
            self._plan = self._planner.plans.setdefault(key, self._plan)
        return self._plan

    def _add_step(self, listed: ListedStep) -> None:
        listed = replace(listed, step=listed.step.within(self._scope))
        planner, step, flow = self._planner, listed.step, self._plan.result
        try:
            learned = self._learned(listed)
            if step.applies_to(self._scope.split):
                settled, scope = step.settled(flow), replace(self._scope, learned=learned)
                if first := settled.preceded_by(flow, scope) or carrying_forward(planner, self._plan, listed):
                    self._add_node(ListedStep(first, f"{listed.id}:{first.name}", listed.number), self._scope)
                self._add_node(replace(listed, step=settled), scope)
            self._plan = replace(self._plan, result=step.declare(self._plan.result))
            return
        except SpecError as error:
            planner.errors[planner.spec.locate(error.under(*step_keys(step, listed.number)))] = None
        except RecordError as bad:
            planner.errors[planner.table.fault(bad.key or 0, str(bad.code), bad.message, bad.hint)] = None
        self._plan = replace(self._plan, result=_after_mistake(flow, step))

    def _with_early_encodings(self, steps: Sequence[ListedStep]) -> Iterator[ListedStep]:
        """A target is encoded before a step that could not take it as it is, and so alike in every split."""
        waiting = dict(enumerate(self._targets.items(), 1))
        for listed in steps:
            mixes = is_mixed([listed.step])
            stacks = isinstance(listed.step, Batch) and not listed.step.pad_shapes and listed.number is not None
            for number, (name, options) in list(waiting.items()):
                field_spec = self._plan.result.schema.fields.get(name, UNKNOWN)
                if not field_spec.dtype or not (mixes or (stacks and not field_spec.is_static)):
                    continue
                del waiting[number]
                # A target that is unfit is reported with the rest of `train`.
                with contextlib.suppress(SpecError):
                    task = task_for(name, options, field_spec)
                    encoding = replace(task, is_mixed=mixes).encoding(field_spec) if task else None
                    if encoding:
                        yield ListedStep(encoding, f"train:encoded#{number}")
            yield listed

    def _learned(self, listed: ListedStep) -> Any:
        step, planner, split, flow = listed.step, self._planner, self._scope.split, self._plan.result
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
        if scope.skip_errors and isinstance(step, Decode) and flow.positions is not None:
            bad = known_bad_records(planner.store, planner.table, step, flow)
            if bad is not None and np.isin(flow.positions, flow.fit_rows).all():
                keep = np.ones(planner.table.length, bool)
                keep[list(bad)] = False
                scope = replace(scope, skip_errors=False)
                self._add_node(ListedStep(LeaveOutUnreadable.keeping(keep), f"{listed.id}:audit"), scope)
                self._plan = replace(self._plan, left_out=(*self._plan.left_out, *bad.items()))
                flow = self._plan.result
        after = step.infer(flow, scope)
        node = Node(step, listed.id, listed.number, scope, flow, after, step.traits(flow, scope), step.keep(flow))
        self._plan = replace(self._plan, nodes=(*self._plan.nodes, node), result=after)


def _after_mistake(flow: Flow, step: Step) -> Flow:
    """Forgets types but not names, so that later steps are still checked, and no mistake is echoed."""
    added = step.adds()
    fields = dict.fromkeys([*flow.schema.fields, *(added or ())], UNKNOWN)
    return replace(flow.thinned(), schema=Schema(fields, flow.schema.open or added is None), index={})
