"""Sets up everything that training needs from a spec, and checks it, before anything is written."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from pipeline_cli.adapters.tensorflow.devices import Placement
from pipeline_cli.adapters.tensorflow.failures import explaining
from pipeline_cli.compiler import passes
from pipeline_cli.compiler.plan.counting import steps_per_epoch
from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.compiler.plan.sequence import DEFAULT_BATCH, after_batch_functions, is_batched, is_shuffled
from pipeline_cli.compiler.rules import RULES
from pipeline_cli.compiler.spec.training import Optimizer
from pipeline_cli.core.diagnostics import SpecError, notices, raise_errors
from pipeline_cli.core.fields import Field
from pipeline_cli.engine.engine import Engine
from pipeline_cli.engine.loader.ranks import Rank
from pipeline_cli.learning.checking import lint
from pipeline_cli.learning.learners.keras.feed import Feed
from pipeline_cli.learning.learners.keras.fitting.frozen_features import steps_with_features
from pipeline_cli.learning.learners.keras.fitting.optimizers import build_optimizer
from pipeline_cli.learning.learners.keras.fitting.replicas import ReplicatedStepper
from pipeline_cli.learning.learners.keras.fitting.stepper import Stepper, StepSetup
from pipeline_cli.learning.learners.keras.models.building import build_network, computing_in, default_model
from pipeline_cli.learning.scoring.objective import Objective
from pipeline_cli.learning.scoring.scorer import Scorer
from pipeline_cli.learning.supervision.examples import Examples
from pipeline_cli.learning.supervision.supervision import Supervision
from pipeline_cli.learning.supervision.targets import learn_targets, mean_weight
from pipeline_cli.learning.tasks.base import Task
from pipeline_cli.modalities.text.audit import warn_of_cut_text
from pipeline_cli.steps.stream.batching import Batch

_RECORDS_SAMPLED, _BYTES_SAMPLED = 50_000, 2**26
# By split, a feed and the model that takes its batches. For stored features that is only the model's end.
_Routes = dict[str, tuple[keras.Model, Feed]]


@dataclass(frozen=True)
class Phase:
    """Some epochs in which the same weights train."""

    # How many epochs come before it.
    start: int
    stepper: Stepper
    validation: Scorer | None


class Trainer:
    def __init__(
        self, engine: Engine, placement: Placement, supervision: Supervision | None = None, *, optimize: bool = True
    ) -> None:
        """A resumed run gives its own `supervision`, and so need not read its targets again."""
        planner, document = engine.planner, engine.planner.spec.document
        assert document.train is not None
        self.engine, self.placement, self.train, self._optimize = engine, placement, document.train, optimize
        if supervision:
            plan = engine.resolved_plan(lambda split: supervision.plan(planner, split), "train")
            examples = Examples.from_plan(engine, supervision, plan)
        else:
            examples = Examples.of(engine)
        plans = {split: examples.plan(split, training=True) for split in planner.rows}
        self.examples, self.plans = examples, plans
        if any(node.step.learns() == "trace" for plan in plans.values() for node in plan.nodes):
            # Only now are the fields after a function known.
            raise_errors(lint(planner, examples.supervision, [rule for rule in RULES if rule.severity == "error"]))
        self.steps_per_epoch, tasks = steps_per_epoch(planner), examples.supervision.tasks
        if all(task.target.is_learnt for task in tasks):
            self.tasks = tuple(task.with_goal(thresholds=None) for task in tasks)
        else:
            self.tasks = learn_targets(examples, tasks)
        self._mean_weight = mean_weight(examples)
        self.feeds = {split: self._feed(plan) for split, plan in plans.items()}
        self._strategy = placement.strategy()
        with self._blaming("train"), tf.device(placement.devices[0]):
            self.options = self.train.model or default_model(examples.features, self.tasks)
            keras.utils.set_random_seed(document.seed % 2**32)
            with self._building(), self._blaming("train", "model"):
                self.network = build_network(self.options, self._input_fields(), self.tasks, self._sample)
            self.model, self.objective = self.network.model, self._objective(self.tasks, training=True)
            self.phases = list(self._phases())

    @contextlib.contextmanager
    def _building(self) -> Iterator[None]:
        precision, strategy = self.engine.planner.spec.document.runtime.precision, self._strategy
        scope = strategy.scope() if strategy and self.placement.mirrored else contextlib.nullcontext()
        with scope, computing_in(precision):
            yield

    def _feed(self, plan: Plan, rank: Rank | None = None) -> Feed:
        is_scored = plan.split != "train"
        return Feed(
            self.engine,
            plan,
            self.examples.for_model,
            self.placement,
            scoring=is_scored,
            optimize=self._optimize,
            rank=rank,
        )

    def _phases(self) -> Iterator[Phase]:
        tuning, options, variables = self.options.fine_tuning, self.train.optimizer, self.model.trainable_variables
        routes = {split: (self.model, feed) for split, feed in self.feeds.items()}
        end = tuning.after if tuning else self.train.epochs
        if end:
            yield self._phase(range(end), routes | self._frozen_routes(), self._outside_backbone(variables), options)
        if tuning:
            arguments = {key: value for key, value in options.args.items() if key != "learning_rate"}
            options = options.model_copy(update={"learning_rate": tuning.learning_rate, "args": arguments})
            yield self._phase(range(end, self.train.epochs), routes, variables, options)

    def _frozen_routes(self) -> _Routes:
        """For the splits whose features a frozen backbone need work out only once."""
        network, examples = self.network, self.examples
        if not (network.backbone and network.rest):
            return {}
        found = steps_with_features(
            self.engine.planner, examples.supervision, network.encoders, network.backbone.digest
        )
        plans = {split: examples.plan(split, training=True, steps=steps) for split, steps in found.items()}
        return {split: (network.rest, self._feed(plan)) for split, plan in plans.items() if split != "test"}

    def _phase(self, epochs: range, routes: _Routes, variables: list[Any], options: Optimizer) -> Phase:
        steps = len(epochs) * (self.steps_per_epoch.size or 1)
        runtime, machines = self.engine.planner.spec.document.runtime, self.placement.machines
        if machines:
            routes = {
                split: (model, self._feed(feed.plan, machines.rank))
                for split, (model, feed) in routes.items()
                if split != "test"
            }
        optimizer = build_optimizer(options, self.options, steps, runtime.precision)
        model, feed = routes["train"]
        weight = self.examples.supervision.weight
        setup = StepSetup(model, variables, optimizer, self.objective, feed, weight, self._mean_weight, runtime.xla)
        stepper = ReplicatedStepper(setup, self.placement, self._strategy) if self._strategy else Stepper(setup)
        if "validation" not in routes:
            return Phase(epochs.start, stepper, None)
        model, feed = routes["validation"]
        return Phase(epochs.start, stepper, Scorer(model, self._objective(self.tasks), feed, machines))

    def optimized_plan(self, phase: Phase) -> Plan:
        """The plan of train in a phase, as it really runs."""
        plan = phase.stepper.feed.plan
        return passes.optimize(plan, for_model=True) if self._optimize else plan

    def _outside_backbone(self, variables: Sequence[Any]) -> list[Any]:
        inside = set(map(id, self.network.backbone.network.variables if self.network.backbone else ()))
        return [variable for variable in variables if id(variable) not in inside]

    @property
    def backbone_digest(self) -> str | None:
        return self.network.backbone.digest if self.network.backbone else None

    def unfrozen(self, variables: Sequence[Any]) -> list[Any]:
        """Without those of a backbone that stays frozen."""
        return list(variables) if self.options.fine_tuning else self._outside_backbone(variables)

    def _objective(self, tasks: Sequence[Task], *, training: bool = False) -> Objective:
        try:
            return Objective(tasks, training=training)
        except (TypeError, ValueError) as error:
            message = f"the loss or a metric cannot be made from its name alone: {error}"
            raise SpecError("invalid-value", message) from None

    @contextlib.contextmanager
    def _blaming(self, *keys: str) -> Iterator[None]:
        try:
            yield
        except SpecError as error:
            raise self.engine.planner.spec.refusal(error.under(*keys)) from None

    def _input_fields(self) -> dict[str, Field]:
        """Images that were never resized, yet share a batch, all have the size of the first."""
        features, feed = dict(self.examples.features), self.feeds["train"]
        batches = [node.step for node in feed.plan.nodes if isinstance(node.step, Batch)]
        padded = {name for step in batches for name in step.pad_values}
        unsized = [name for name, field in features.items() if not field.is_static and name not in padded]
        if not unsized or any(step.pad_shapes or step.size == 1 for step in batches):
            return features
        with explaining():
            first = next(feed.one_pass())[0]
        return features | {name: replace(features[name], shape=tuple(first[name].shape[1:])) for name in unsized}

    def _sample(self, names: Sequence[str]) -> dict[str, list[np.ndarray]]:
        flow = self.plans["train"].result
        width = max(flow.schema.fields[name].usual_bytes for name in names)
        most = min(_RECORDS_SAMPLED, _BYTES_SAMPLED // width + 1)
        if all(name in flow.index for name in names):
            rows = flow.fit_rows[:: len(flow.fit_rows) // most + 1]
            return {name: [flow.index[name]().take(rows)] for name in names}
        most = min(flow.count.size or 1, math.ceil(most / flow.batch_sizes[0]))
        samples: dict[str, list[np.ndarray]] = {name: [] for name in names}
        held = 0
        with explaining():
            for features, targets, _ in itertools.islice(self.feeds["train"].one_pass(), most):
                for name, parts in samples.items():
                    parts.append((features | targets)[name].numpy())
                # Texts and sounds may be far longer than is usual.
                held += max(parts[-1].nbytes for parts in samples.values())
                if held > _BYTES_SAMPLED:
                    break
        return samples

    def scorer(self, split: str) -> Scorer:
        """Of the whole model, with the tasks as they are now."""
        validation = self.phases[-1].validation
        has_thresholds = any(task.target.thresholds for task in self.tasks)
        if validation and validation.feed is self.feeds[split] and not has_thresholds:
            # It is traced already.
            return validation
        return Scorer(self.model, self._objective(self.tasks), self.feeds[split])

    def announce(self) -> None:
        steps, supervision = self.engine.planner.steps, self.examples.supervision
        if not is_shuffled(steps):
            where = " after the function that takes batches, which sees the records in order"
            notices.info(
                "The spec has no shuffle, so train is shuffled%s.", where if after_batch_functions(steps) else ""
            )
        if not is_batched(steps, "train"):
            notices.info("The spec has no batch, so records are batched by %d.", DEFAULT_BATCH)
        notices.info("Features: %s", ", ".join(supervision.features))
        for name, why in supervision.left_out.items():
            notices.info("'%s' is left out, since %s. To use it, list it under `features`.", name, why)
        notices.info("Target: %s", ", ".join(f"{task.field} ({task.describe()})" for task in self.tasks))
        name = " ".join(filter(None, [self.options.type, self.options.backbone]))
        notices.info("Model: %s with %s parameters, on %s", name, f"{self.model.count_params():,}", self.placement)
        warn_of_cut_text(self.engine, self.plans.values())
