"""Sets up everything that training needs from a spec, and checks it, before anything is written."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import keras
import tensorflow as tf

from pipeline_cli.diagnostics import Mistake, notices, raise_errors
from pipeline_cli.engine.engine import Engine
from pipeline_cli.engine.examples import Examples
from pipeline_cli.lint import RULES
from pipeline_cli.lint.check import lint
from pipeline_cli.plan.counting import steps_per_epoch
from pipeline_cli.plan.sequence import DEFAULT_BATCH, after_batch_functions, is_batched, is_shuffled
from pipeline_cli.plan.supervision import Supervision
from pipeline_cli.runtime.devices import Placement
from pipeline_cli.runtime.failures import explaining
from pipeline_cli.schema import Field, field_to_json
from pipeline_cli.training.feed import Feed
from pipeline_cli.training.models import build_model, computing_in, default_model
from pipeline_cli.training.objective import Objective
from pipeline_cli.training.scoring import Scorer
from pipeline_cli.training.stepper import Stepper, build_optimizer
from pipeline_cli.training.targets import Goal, class_weights, goal_of, read_targets
from pipeline_cli.transforms.batching import Batch


class Trainer:
    def __init__(
        self,
        engine: Engine,
        placement: Placement,
        supervision: Supervision | None = None,
        goal: Goal | None = None,
        *,
        optimize: bool = True,
    ) -> None:
        """A resumed run gives its own `supervision` and `goal`, and so need not read its targets again."""
        planner, document = engine.planner, engine.planner.spec.document
        assert document.train is not None
        self.engine, self.placement, self.train = engine, placement, document.train
        if supervision:
            plan = engine.ready(lambda split: supervision.plan(planner, split), "train")
            self.examples = examples = Examples.from_plan(engine, supervision, plan)
        else:
            self.examples = examples = Examples.of(engine)
        self.plans = plans = {split: examples.plan(split, training=True) for split in planner.rows}
        if any(node.step.learns() == "trace" for plan in plans.values() for node in plan.nodes):
            # Only now are the fields after a function known.
            raise_errors(lint(planner, examples.supervision, [rule for rule in RULES if rule.severity == "error"]))
        self.steps_per_epoch = steps_per_epoch(planner)
        if goal is None or goal.counts is None:
            with self._blaming("train"):
                goal = goal_of(examples, {split: read_targets(examples, split) for split in plans}["train"])
        self.goal = goal
        self._feeds = {
            split: Feed(engine, plan, examples.as_pair, placement, scoring=split != "train", optimize=optimize)
            for split, plan in plans.items()
        }
        strategy, precision = placement.strategy(), document.runtime.precision
        with self._blaming("train"), tf.device(placement.devices[0]):
            self.options = self.train.model or default_model(examples.features)
            keras.utils.set_random_seed(document.seed % 2**32)
            with strategy.scope() if strategy else contextlib.nullcontext(), computing_in(precision):
                with self._blaming("train", "model"):
                    self.model = build_model(self.options, self._input_fields(), self.goal)
                optimizer = build_optimizer(self.train, self.train.epochs * (self.steps_per_epoch.size or 1), precision)
                optimizer.build(self.model.trainable_variables)
            weights = class_weights(self.train, self.goal)
            self.stepper = Stepper(self.model, optimizer, self._objective(), self._feeds["train"], weights, strategy)
            self.scorers = {
                split: Scorer(self.model, self._objective(), feed)
                for split, feed in self._feeds.items()
                if split != "train"
            }

    def _objective(self) -> Objective:
        try:
            return Objective(self.train, self.goal)
        except (TypeError, ValueError) as error:
            raise Mistake(
                "invalid-value", f"the loss or a metric cannot be made from its name alone: {error}"
            ) from None

    @contextlib.contextmanager
    def _blaming(self, *keys: str) -> Iterator[None]:
        try:
            yield
        except Mistake as mistake:
            raise self.engine.planner.spec.refusal(mistake.under(*keys)) from None

    def _input_fields(self) -> dict[str, Field]:
        """Images that were never resized, yet share a batch, all have the size of the first."""
        features, feed = dict(self.examples.features), self._feeds["train"]
        batches = [node.step for node in feed.plan.nodes if isinstance(node.step, Batch)]
        if all(about.is_static for about in features.values()) or any(it.pad_shapes or it.size == 1 for it in batches):
            return features
        with explaining():
            first = next(feed.once())[0]
        return {name: replace(about, shape=tuple(first[name].shape[1:])) for name, about in features.items()}

    def scorer_for_train(self) -> Scorer:
        return Scorer(self.model, self._objective(), self._feeds["train"])

    def announce(self) -> None:
        steps, supervision, goal = self.engine.planner.steps, self.examples.supervision, self.goal
        if not is_shuffled(steps):
            where = " after the function that takes batches, which sees the records in order"
            notices.info("The spec has no shuffle, so train is shuffled%s.", where * bool(after_batch_functions(steps)))
        if not is_batched(steps, "train"):
            notices.info("The spec has no batch, so records are batched by %d.", DEFAULT_BATCH)
        notices.info("Features: %s", ", ".join(supervision.features))
        for name, why in supervision.left_out.items():
            notices.info("'%s' is left out, since %s. To use it, list it under `features`.", name, why)
        notices.info(
            "Target: %s (%s)", supervision.target, f"{len(goal.classes):,} classes" if goal.classes else "regression"
        )
        notices.info(
            "Model: %s with %s parameters, on %s", self.options.type, f"{self.model.count_params():,}", self.placement
        )

    def facts(self) -> dict[str, Any]:
        """What prediction needs besides the spec, the fitted values and the model."""
        supervision, goal = self.examples.supervision, self.goal
        return {
            "source_fields": {name: field_to_json(about) for name, about in self.engine.planner.schema.fields.items()},
            "features": list(supervision.features),
            "target": supervision.target,
            "task": supervision.task,
            "classes": list(goal.classes),
            "class_counts": goal.counts,
            "target_mean": goal.mean,
            "target_deviation": goal.deviation,
            "preparation": {
                listed.id: {listed.step.name: listed.step.model_dump(exclude_none=True)}
                for listed in supervision.preparation
            },
        }
