"""Records as (features, target) pairs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from pipeline_cli.diagnostics import Mistake, raise_errors
from pipeline_cli.engine.engine import Engine
from pipeline_cli.lint import training as rules
from pipeline_cli.lint.check import lint
from pipeline_cli.plan.plan import Plan
from pipeline_cli.plan.supervision import Supervision, supervise
from pipeline_cli.schema import Field
from pipeline_cli.transforms.blocks import Record


@dataclass(frozen=True)
class Examples:
    engine: Engine
    supervision: Supervision
    features: dict[str, Field]
    target: Field

    @classmethod
    def of(cls, engine: Engine) -> Examples:
        """Fits the preparation on train. Raises PipeError if the targets are not fit to learn from."""
        planner = engine.planner
        if planner.spec.document.train is None:
            raise planner.spec.refusal(Mistake("missing-key", "this spec has no `train` section to name a target"))
        engine.plan(next(iter(planner.rows)))
        supervision = supervise(planner)
        assert supervision is not None
        plan = engine.ready(lambda split: supervision.plan(planner, split), "train")
        raise_errors(lint(planner, supervision, (rules.target_in_features, rules.missing_target, rules.unknown_class)))
        return cls.from_plan(engine, supervision, plan)

    @classmethod
    def from_plan(cls, engine: Engine, supervision: Supervision, plan: Plan) -> Examples:
        fields = plan.result.schema.fields
        return cls(
            engine, supervision, {name: fields[name] for name in supervision.features}, fields[supervision.target]
        )

    def plan(self, split: str, *, training: bool = False) -> Plan:
        return self.engine.ready(
            lambda name: self.supervision.plan(self.engine.planner, name, training=training), split
        )

    def as_pair(self, record: Record, arrays: Any = np) -> tuple[Record, Any]:
        """`arrays` is NumPy, or its like for the record's kind of tensor."""
        target = record[self.supervision.target]
        if self.target.one_hot:
            target = arrays.argmax(target, -1)
        elif self.supervision.task == "regression":
            target = arrays.asarray(target, np.float32)
        return {name: record[name] for name in self.features}, target
