"""Runs a spec's plans: learns what only the graph can tell, then optimises and lowers them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf

from pipeline_cli import passes
from pipeline_cli.diagnostics import Mistake, notices, raise_errors
from pipeline_cli.plan.allowance import Allowance
from pipeline_cli.plan.plan import Plan
from pipeline_cli.plan.planner import Planner, step_keys
from pipeline_cli.runtime.failures import ErrorLog
from pipeline_cli.runtime.lowering import Lowering
from pipeline_cli.runtime.service_lowering import ServiceLowering
from pipeline_cli.transforms.base import Dataset, Scope


class Engine:
    def __init__(self, planner: Planner) -> None:
        self.planner = planner
        self.log = ErrorLog(Allowance(planner.spec.document, planner.table))

    def ready(self, build: Callable[[str], Plan], split: str) -> Plan:
        """The split's plan, once its steps and those of train have learnt all that they need."""
        for name in dict.fromkeys(name for name in ("train", split) if name in self.planner.rows):
            while (plan := build(name)).pending and not self.planner.errors:
                self._learn(plan)
        raise_errors(self.planner.errors)
        return plan

    def plan(self, split: str, *, one_pass: bool = False) -> Plan:
        return self.ready(lambda name: self.planner.plan(name, one_pass=one_pass), split)

    def _learn(self, plan: Plan) -> None:
        pending = plan.pending
        assert pending is not None

        def one_pass() -> Dataset:
            notices.info("Reading %s once to fit '%s'", plan.split, pending.step.name)
            # One pass is enough, and all shards must fit the same values.
            nodes = tuple(node for node in pending.nodes_before if node.step.name not in ("repeat", "shard"))
            flow, reads = pending.flow, pending.step.traits(pending.flow, Scope()).reads
            flow = flow.removing([name for name in flow.schema.fields if reads is not None and name not in reads])
            prefix = replace(plan, nodes=nodes, result=flow.thinned(), pending=None)
            return self.lowering(prefix, remote=False).dataset()

        try:
            with self.log.explaining():
                self.planner.learn(pending.key, pending.step.learn_by_running(pending.flow, one_pass))
        except Mistake as mistake:
            raise self.planner.spec.refusal(mistake.under(*step_keys(pending.step, pending.number))) from None

    def lowering(self, plan: Plan, *, optimize: bool = True, for_model: bool = False, remote: bool = True) -> Lowering:
        runtime, store = self.planner.spec.document.runtime, self.planner.store
        for position, fault in plan.left_out:
            self.log.skip(position, "audit", fault)
        self._load_functions(plan)
        if runtime.service and remote:
            return ServiceLowering(self.planner, plan, self.log, optimize=optimize, for_model=for_model)
        return Lowering(passes.optimize(plan, for_model=for_model) if optimize else plan, store, self.log)

    def _load_functions(self, plan: Plan) -> None:
        for node in plan.nodes:
            try:
                node.step.prepare()
            except Mistake as mistake:
                raise self.planner.spec.refusal(mistake.under(*step_keys(node.step, node.number))) from None

    def first(self, plan: Plan, count: int, *, optimize: bool) -> list[dict[str, Any]]:
        """The first elements, as NumPy values. So few are not worth storing."""
        dataset = self.lowering(plan.without_store(), optimize=optimize, remote=False).dataset()
        with self.log.explaining():
            return list(dataset.take(count).as_numpy_iterator())

    def drain(self, dataset: Dataset, progress: Callable[[int], None] = lambda _: None) -> int:
        """Iterates to the end, and returns the number of elements."""
        total = 0
        with self.log.explaining():
            # Counting in groups spares Python a call per element, yet leaves room for Ctrl-C.
            for group in dataset.map(lambda *_: np.int8(0)).batch(64):
                total += int(tf.size(group))
                progress(total)
        return total
