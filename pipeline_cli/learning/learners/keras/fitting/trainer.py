"""Builds a spec's Keras model, with its optimisers and its input, before anything is written."""

from __future__ import annotations

import contextlib
import itertools
import math
import random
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
from pipeline_cli.compiler.spec.training import Optimizer
from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.fields import Field
from pipeline_cli.core.options import GivenFunction
from pipeline_cli.engine.loader.ranks import Rank
from pipeline_cli.learning.learners.keras.feed import Feed
from pipeline_cli.learning.learners.keras.fitting.frozen_features import steps_with_features
from pipeline_cli.learning.learners.keras.fitting.optimizers import build_optimizer
from pipeline_cli.learning.learners.keras.fitting.replicas import ReplicatedStepper
from pipeline_cli.learning.learners.keras.fitting.stepper import Stepper, StepSetup
from pipeline_cli.learning.learners.keras.models.building import build_network, computing_in, default_model
from pipeline_cli.learning.learners.keras.objective import Objective
from pipeline_cli.learning.learners.keras.trained_model import ForwardPass, KerasModel
from pipeline_cli.learning.training_data import TrainingData
from pipeline_cli.steps.computed.user_code import describe_failure

# A model may look at this many records of train as it is built, which is plenty for a mean or a quantile...
_RECORDS_SAMPLED = 50_000
# ...or at this many bytes of them, if that is fewer.
_BYTES_SAMPLED = 2**26
# By split, a feed and the model that takes its batches. For stored features that is only the model's end.
_Routes = dict[str, tuple[keras.Model, Feed]]


@dataclass(frozen=True)
class Phase:
    """Some epochs in which the same weights train."""

    # How many epochs come before it.
    start: int
    stepper: Stepper
    validation: ForwardPass | None


class Trainer:
    """Everything that Keras needs to train a spec: the network, a feed for each split, and the phases.

    Most runs have one phase. Fine-tuning has two: first with the pretrained network frozen, and then with all of it.
    Making a trainer checks all of this, and trains nothing. `Fitting` then runs its epochs.
    """

    def __init__(self, data: TrainingData, placement: Placement) -> None:
        examples, engine, plans = data.examples, data.examples.engine, data.plans
        document = engine.planner.spec.document
        assert document.train is not None
        self.engine, self.placement, self.train, self._optimize = engine, placement, document.train, data.optimize
        self.examples, self.plans, self.tasks, self._mean_weight = examples, plans, data.tasks, data.mean_weight
        self.steps_per_epoch = steps_per_epoch(engine.planner)
        self.feeds = {split: self._feed(plan) for split, plan in plans.items()}
        self._strategy = placement.strategy()
        with self._blaming("train"), tf.device(placement.devices[0]):
            self.options = self.train.model or default_model(examples.features, self.tasks)
            keras.utils.set_random_seed(document.seed % 2**32)
            with self._building(), self._blaming("train", "model"):
                self.network = build_network(self.options, self._input_fields(), self.tasks, self._sample)
                if isinstance(getattr(self.options, "function", None), GivenFunction):
                    _check_loadable(self.network.model)
            self.model, self.objective = self.network.model, self._objective()
            self.phases = list(self._phases())

    @contextlib.contextmanager
    def _building(self) -> Iterator[None]:
        precision, strategy = self.engine.planner.spec.document.runtime.precision, self._strategy
        scope = strategy.scope() if strategy and self.placement.mirrored else contextlib.nullcontext()
        with scope, computing_in(precision):
            yield

    def _feed(self, plan: Plan, rank: Rank | None = None) -> Feed:
        divide, scoring = self.examples.for_model, plan.split != "train"
        return Feed(self.engine, plan, divide, self.placement, scoring=scoring, optimize=self._optimize, rank=rank)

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
        return Phase(epochs.start, stepper, ForwardPass(model, self.tasks, feed, self._objective()))

    def optimized_plan(self, phase: Phase) -> Plan:
        """The plan of train in a phase, as it really runs."""
        plan = phase.stepper.feed.plan
        return passes.optimize(plan, for_model=True) if self._optimize else plan

    def _outside_backbone(self, variables: Sequence[Any]) -> list[Any]:
        inside = set(map(id, self.network.backbone.network.variables if self.network.backbone else ()))
        return [variable for variable in variables if id(variable) not in inside]

    def unfrozen(self, variables: Sequence[Any]) -> list[Any]:
        """Without those of a backbone that stays frozen."""
        return list(variables) if self.options.fine_tuning else self._outside_backbone(variables)

    def _objective(self) -> Objective:
        try:
            return Objective(self.tasks)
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
        """Features of no declared size that share a batch without padding all have the size of the first."""
        features, feed = dict(self.examples.features), self.feeds["train"]
        batches = [node.step for node in feed.plan.nodes if node.step.effect == "batch"]
        padded = {name for step in batches for name in step.padded_fields}
        unsized = [name for name, field in features.items() if not field.is_static and name not in padded]
        if not unsized or any(step.pads_every_field or step.batch_size == 1 for step in batches):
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
                # Sequences may be far longer than is usual.
                held += max(parts[-1].nbytes for parts in samples.values())
                if held > _BYTES_SAMPLED:
                    break
        return samples

    def trained_model(self) -> KerasModel:
        validation = self.phases[-1].validation
        passes = [
            validation if validation and validation.feed is feed else ForwardPass(self.model, self.tasks, feed)
            for feed in self.feeds.values()
        ]
        return KerasModel(self.model, self.tasks, self.placement, passes)


def _check_loadable(model: keras.Model) -> None:
    """`Pipeline.train` ends by opening the saved model, so a layer that Keras cannot load is refused beforehand."""
    # New layers draw their seeds, which must not move the model's own.
    state = random.getstate()
    try:
        keras.saving.deserialize_keras_object(keras.saving.serialize_keras_object(model), safe_mode=True)
    except Exception as error:
        hint = "Write a layer in the place of a Lambda, and mark each with @keras.saving.register_keras_serializable()."
        message = f"this model could not be opened once it is saved: {describe_failure(error)[:200]}"
        raise SpecError("model-error", message, hint, ("function",)) from None
    finally:
        random.setstate(state)
