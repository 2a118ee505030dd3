"""Divides prepared records into the features and the targets that a model is given."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.compiler.plan.sequence import ListedStep
from pipeline_cli.compiler.rules.rule import RuleContext, check_rules
from pipeline_cli.core.diagnostics import SpecError, raise_errors
from pipeline_cli.core.fields import Field
from pipeline_cli.engine.engine import Engine
from pipeline_cli.engine.loader.ranks import PART_FIELDS
from pipeline_cli.learning.supervision.supervision import Supervision, supervise
from pipeline_cli.steps.blocks import Record


@dataclass(frozen=True)
class Examples:
    """A spec's records as a model sees them. `features` and `targets` describe the fields once they are prepared."""

    engine: Engine
    supervision: Supervision
    features: dict[str, Field]
    targets: dict[str, Field]

    @classmethod
    def of(cls, engine: Engine) -> Examples:
        """Fits the preparation on train. Raises PipeError if the targets are not fit to learn from."""
        planner = engine.planner
        if planner.spec.document.train is None:
            raise planner.spec.refusal(SpecError("missing-key", "this spec has no `train` section to name a target"))
        engine.plan(next(iter(planner.rows)))
        supervision = supervise(planner)
        assert supervision is not None
        plan = engine.resolved_plan(lambda split: supervision.plan(planner, split), "train")
        raise_errors(check_rules(RuleContext(planner, supervision), "examples"))
        return cls.from_plan(engine, supervision, plan)

    @classmethod
    def from_plan(cls, engine: Engine, supervision: Supervision, plan: Plan) -> Examples:
        fields = plan.result.schema.fields
        features = {name: fields[name] for name in supervision.inputs}
        targets = {name: fields[name] for name in supervision.targets}
        return cls(engine, supervision, features, targets)

    def plan(self, split: str, *, training: bool = False, steps: Sequence[ListedStep] | None = None) -> Plan:
        build = functools.partial(self.supervision.plan, self.engine.planner, training=training, steps=steps)
        return self.engine.resolved_plan(build, split)

    def answers(self, record: Record, arrays: Any = np) -> Record:
        """Each target with its `scoring_fields`, and any weight. `arrays` is NumPy, or its like for the record."""
        tasks, weight = self.supervision.tasks, self.supervision.weight
        found = {task.field: task.as_target(record[task.field], self.targets[task.field], arrays) for task in tasks}
        found |= {name: record[name] for task in tasks for name in task.scoring_fields}
        if weight and weight in record:
            found[weight] = arrays.asarray(record[weight], np.float32)
        return found

    def for_model(self, record: Record, arrays: Any) -> tuple[Record, Record]:
        hidden = {name: record[name] for name in PART_FIELDS if name in record}
        return {name: record[name] for name in self.features}, self.answers(record, arrays) | hidden

    def as_given(self, record: Record, arrays: Any = np) -> tuple[Any, ...]:
        """As Keras's `fit` takes them: the features, the target or a dict of several, and any weight."""
        features, targets = self.for_model(record, arrays)
        for task in self.supervision.tasks:
            for name in task.scoring_fields:
                del targets[name]
        weights = [targets.pop(self.supervision.weight)] if self.supervision.weight else []
        return features, targets if len(targets) > 1 else targets.popitem()[1], *weights
