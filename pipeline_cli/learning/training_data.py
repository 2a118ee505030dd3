"""The data that a learner trains on, planned and checked before anything is written."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.compiler.rules.rule import RuleContext, check_rules, registered_rules
from pipeline_cli.core.diagnostics import raise_errors
from pipeline_cli.engine.engine import Engine
from pipeline_cli.engine.order import Place
from pipeline_cli.learning.supervision.examples import Examples
from pipeline_cli.learning.supervision.supervision import Supervision
from pipeline_cli.learning.supervision.targets import learn_targets, mean_weight
from pipeline_cli.learning.tasks.base import Task
from pipeline_cli.steps.blocks import KEY, POSITION_MASK, Block, Record, concatenate, elements


@dataclass(frozen=True)
class TrainingData:
    """Each split's plan of batches, with the features to read and the tasks to learn."""

    examples: Examples
    plans: dict[str, Plan]
    # With what they have learnt of their targets.
    tasks: tuple[Task, ...]
    # Of the records of train, or 1 if they have no weights.
    mean_weight: float
    # Whether the plans go through the optimiser's passes.
    optimize: bool

    @classmethod
    def of(cls, engine: Engine, supervision: Supervision | None = None, *, optimize: bool = True) -> TrainingData:
        """Raises PipeError. A resumed run gives its own `supervision`, and so need not read its targets again."""
        planner = engine.planner
        if supervision:
            plan = engine.resolved_plan(lambda split: supervision.plan(planner, split), "train")
            examples = Examples.from_plan(engine, supervision, plan)
        else:
            examples = Examples.of(engine)
        plans = {split: examples.plan(split, training=True) for split in planner.rows}
        if any(node.step.learns() == "trace" for plan in plans.values() for node in plan.nodes):
            # Only now are the fields after a function known.
            errors = [rule for rule in registered_rules if rule.severity == "error"]
            raise_errors(check_rules(RuleContext(planner, examples.supervision), rules=errors))
        tasks = examples.supervision.tasks
        if all(task.target.is_learnt for task in tasks):
            tasks = tuple(task.with_target(thresholds=None) for task in tasks)
        else:
            tasks = learn_targets(examples, tasks)
        return cls(examples, plans, tasks, mean_weight(examples), optimize)

    def batches(self, split: str, epoch: int = 0) -> Iterator[tuple[Record, Record]]:
        """One pass, as NumPy arrays by field: the features, and the targets with any weight."""
        program = self.examples.engine.program(self.plans[split], optimize=self.optimize)
        return (self.examples.for_model(batch, np) for batch in elements(program.blocks(Place(epoch))))

    def large_batches(self, plan: Plan, records: int) -> Iterator[tuple[np.ndarray, Record, Record]]:
        """For a learner that holds all records: the first pass in batches of about so many, after their positions."""
        program = self.examples.engine.program(plan, optimize=self.optimize)
        for batch in joined_batches(program.blocks(), records):
            yield batch[KEY] & POSITION_MASK, *self.examples.for_model(batch, np)


def joined_batches(blocks: Iterable[Block], records: int) -> Iterator[Record]:
    """The batches of a plan, joined until they have so many records, or until their shapes change."""
    waiting: list[Record] = []
    count, shapes = 0, None
    for batch in elements(blocks):
        before, shapes = shapes, [values.shape[1:] for values in batch.values()]
        if waiting and shapes != before:
            yield concatenate(waiting)
            waiting, count = [], 0
        waiting.append(batch)
        count += len(batch[KEY])
        if count >= records:
            yield concatenate(waiting)
            waiting, count = [], 0
    if waiting:
        yield concatenate(waiting)
