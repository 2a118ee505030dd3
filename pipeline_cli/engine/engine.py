"""The engine, which runs the plans of one spec."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import replace

from pipeline_cli.compiler import passes
from pipeline_cli.compiler.plan.duplicates import held_out_for
from pipeline_cli.compiler.plan.error_limit import ErrorLimit
from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.compiler.plan.planner import Planner, step_keys
from pipeline_cli.core.diagnostics import SpecError, notices, raise_errors
from pipeline_cli.engine.bad_records import ErrorLog, PartLog
from pipeline_cli.engine.duplicates import find_repeats
from pipeline_cli.engine.expanding import expansion_by_reading
from pipeline_cli.engine.program import Program, registered_remotes
from pipeline_cli.io.tables.columns import Dense, Text
from pipeline_cli.sources.mix import MixedTable
from pipeline_cli.steps.base import Scope, Step
from pipeline_cli.steps.blocks import Block, Record, elements, length, sliced
from pipeline_cli.steps.duplicates.dedupe import Dedupe
from pipeline_cli.steps.plugin_errors import plugin_errors


class Engine:
    """Completes a spec's plans, and turns them into programs that give its records.

    The planner reads no records, so it stops at a step that must see some first, such as one that is fitted on
    decoded values. `plan` runs the steps before that one, tells the planner what the step has learnt, and plans again.
    `program` optimises a complete plan and makes it ready to run. All programs note their bad records in one `log`.
    """

    def __init__(self, planner: Planner, log: ErrorLog | None = None) -> None:
        self.planner = planner
        self.log = log or ErrorLog(ErrorLimit(planner.spec.document, planner.table))

    def of_part(self, name: str) -> Engine:
        table = self.planner.table
        assert isinstance(table, MixedTable)
        return Engine(self.planner.parts[name], PartLog(self.log, table.firsts[name]))

    def resolved_plan(self, build: Callable[[str], Plan], split: str) -> Plan:
        """The split's plan, once its steps and those of train have learnt all that they need."""
        for name in dict.fromkeys(name for name in ("train", split) if name in self.planner.rows):
            while (plan := build(name)).pending and not self.planner.errors:
                self._learn(plan)
        raise_errors(self.planner.errors)
        return plan

    def plan(self, split: str, *, one_pass: bool = False) -> Plan:
        """The split's complete plan, with the spec's own steps. `one_pass` leaves out their repeating."""
        return self.resolved_plan(lambda name: self.planner.plan(name, one_pass=one_pass), split)

    def find_repeats(self) -> None:
        """Completes the spec's plans as far as their last `dedupe`, for those who look at them and run nothing."""
        for split in sorted(self.planner.rows, key=lambda name: name != "train"):
            while (plan := self.planner.plan(split)).awaits_repeats and plan.pending and not self.planner.errors:
                self._learn(plan)

    def _learn(self, plan: Plan) -> None:
        pending = plan.pending
        assert pending is not None
        if pending.part is not None:
            self.of_part(pending.part)._learn(plan.parts[pending.part])
            self.planner.plans.clear()
            return

        if isinstance(pending.step, Dedupe):
            plans = [replace(plan, nodes=pending.nodes_before, result=pending.flow)]
            up_to_step = functools.partial(self.planner.plan, steps=pending.steps_before)
            plans += [self.resolved_plan(up_to_step, split) for split in held_out_for(plan.split, self.planner.rows)]
            with self._placing_errors(pending.step, pending.number):
                self.planner.learn(pending.key, find_repeats(pending.step, plans, self.planner.store, self.program))
            return

        is_announced = False

        def one_pass() -> Iterator[Block]:
            nonlocal is_announced
            if not is_announced:
                notices.info("Reading %s once to fit '%s'", plan.split, pending.step.name)
                is_announced = True
            return self.given_to(pending.step, replace(plan, nodes=pending.nodes_before, result=pending.flow))

        with self._placing_errors(pending.step, pending.number):
            if pending.expanding:
                parents = replace(plan, nodes=pending.nodes_before)
                found = expansion_by_reading(parents, pending.expanding, self.planner.store, self.log, self.program)
            else:
                found = pending.step.learn_by_running(pending.flow, one_pass)
            self.planner.learn(pending.key, found)

    @contextlib.contextmanager
    def _placing_errors(self, step: Step, number: int | None) -> Iterator[None]:
        """Reports a SpecError at the step's place in the spec."""
        try:
            with plugin_errors(step):
                yield
        except SpecError as error:
            raise self.planner.spec.refusal(error.under(*step_keys(step, number))) from None

    def given_to(self, step: Step, plan: Plan) -> Iterator[Block]:
        """One pass of what the step would read, if it followed the plan."""
        nodes = tuple(node for node in plan.nodes if not node.step.skipped_when_fitting)
        if plan.parts:
            # Each record counts once, whatever an epoch of the mix draws, and whichever of those a slice keeps.
            nodes = tuple(node for node in nodes if node.step.effect != "slice")
            plan = replace(plan, only=plan.result.fit_rows)
        flow, reads = plan.result, step.settled(plan.result).traits(plan.result, Scope()).reads
        flow = flow.removing([name for name in flow.schema.fields if reads is not None and name not in reads])
        return self.program(replace(plan, nodes=nodes, result=flow.thinned(), pending=None).locally()).blocks()

    def program(self, plan: Plan, *, optimize: bool = True, for_model: bool = False, coding: bool = False) -> Program:
        """`for_model` may leave the last steps to the model's device.

        With `coding`, text that only passes through may come as codes, which the caller looks up.
        """
        runtime, store = self.planner.spec.document.runtime, self.planner.store
        for position, diagnostic in plan.left_out:
            self.log.skip(position, "audit", diagnostic)
        self._prepare(plan)
        plan = passes.optimize(plan, for_model=for_model) if optimize else passes.runnable(plan)
        remote = None
        if plan.on_service and any(node.traits.reads_others for node in (*plan.stored, *plan.nodes)):
            name = next(node.step.name for node in (*plan.stored, *plan.nodes) if node.traits.reads_others)
            message = f"the service's workers cannot run '{name}', which reads other records than its own"
            raise self.planner.spec.refusal(SpecError("not-on-service", message, at=("runtime", "service")))
        if plan.on_service:
            remote = next(iter(registered_remotes))(plan, store, str(runtime.service), runtime.service_timeout)
        try:
            return Program(plan, store, self.log, remote, _codes(plan) if coding and not remote else None)
        except SpecError as error:
            raise self.planner.spec.refusal(error) from None

    def _prepare(self, plan: Plan) -> None:
        for name, part in plan.parts.items():
            self.of_part(name)._prepare(part)
        for node in plan.nodes:
            with self._placing_errors(node.step, node.number):
                node.step.prepare()

    def first(self, plan: Plan, count: int, *, optimize: bool) -> list[Record]:
        """The first elements. So few are not worth storing."""
        blocks = self.program(plan.without_store().locally(), optimize=optimize).blocks()
        return list(elements(sliced(blocks, slice(count))))

    def drain(self, plan: Plan, progress: Callable[[int], None] = lambda _: None, *, optimize: bool = True) -> int:
        """Makes one pass, and returns the number of elements."""
        total = 0
        for block in self.program(plan, optimize=optimize, coding=True).blocks():
            total += length(block)
            progress(total)
        return total


def _codes(plan: Plan) -> dict[str, Dense]:
    """The codes of untouched text columns with few words. Handling each value as an object would hold the GIL."""
    nodes = (*plan.stored, *plan.nodes)
    if any(node.traits.kind == "cache" or node.traits.reads is None for node in nodes):
        return {}
    touched = {name for node in nodes for name in (*(node.traits.reads or ()), *node.written())}
    codes = {}
    for name, field in plan.fields_read.items():
        column = plan.table.columns[name]
        may_code = field.is_static and name not in touched
        if isinstance(column, Text) and may_code and column.is_compact and len(column.starts) * 4 < len(column):
            codes[name] = Dense(column.codes)
    return codes
