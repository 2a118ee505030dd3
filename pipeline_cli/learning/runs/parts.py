"""The extension point through which a kind of data takes part in recording, scoring and using a run."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Protocol

import numpy as np

from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.compiler.spec.document import Document
from pipeline_cli.core.registry import ExtensionPoint
from pipeline_cli.engine.engine import Engine
from pipeline_cli.io.tables.table import Table
from pipeline_cli.learning.runs.futures import Forecaster
from pipeline_cli.learning.runs.trained import TrainedRun
from pipeline_cli.learning.runs.training_profile import TrainingProfile
from pipeline_cli.learning.supervision.examples import Examples
from pipeline_cli.learning.tasks.base import Task
from pipeline_cli.steps.base import Node

# By what a baseline does, as in "repeats the last value", and then by target: its output for each position.
Baselines = dict[str, dict[str, np.ndarray]]


class Destination(Protocol):
    """Where predictions go: rows, or a file for each record."""

    predicted: int

    def add(self, positions: np.ndarray, outputs: Mapping[str, np.ndarray]) -> None: ...

    def finish(self) -> None: ...


# Takes batches of the positions and outputs of a step's children, in order, and gives those of their parents.
Joiner = Callable[[Iterable[tuple[np.ndarray, np.ndarray]]], Iterator[tuple[np.ndarray, np.ndarray]]]


class ArrayOutput(ABC):
    """A prediction that is too large for a cell. Python gets it as an array, and the command writes it as a file."""

    # What a message calls such predictions.
    plural: ClassVar[str]
    # Of the files that `encoded` makes.
    media_type: ClassVar[str]

    @abstractmethod
    def array(self, plan: Plan, task: Task, position: int, output: np.ndarray) -> np.ndarray:
        """One record's prediction, from the model's output for it."""

    @abstractmethod
    def encoded(self, array: np.ndarray) -> bytes:
        """The content of a file that holds one prediction."""

    def joiner(self, plan: Plan, task: Task) -> Joiner | None:
        """For a plan whose last expanding step cuts up what should be predicted whole."""
        return None

    @abstractmethod
    def files(self, folder: Path, plan: Plan, task: Task) -> Destination:
        """Raises PipeError if writing them would replace anything but earlier predictions."""


class RunPart:
    """What one kind of data adds to runs. A plugin lists an instance in `RUNS`."""

    def announce(self, engine: Engine, plans: Iterable[Plan]) -> None:
        """Says what a user should know of the splits' plans, as training begins."""

    def record_hashes(self, plan: Plan, node: Node, hashes: np.ndarray) -> np.ndarray:
        """The hashes of the plan's rows after this node, which differ if it gathers several rows into a record."""
        return hashes

    def baseline_outputs(self, examples: Examples, tasks: Sequence[Task], split: str) -> Baselines:
        """For targets that have better baselines than a constant."""
        return {}

    def profile(self, plan: Plan) -> dict[str, Any]:
        """What to add to the training profile, from the plan of train."""
        return {}

    def profiled_fields(self, profile: TrainingProfile) -> Collection[str]:
        """The source's fields that `check_input` reads where new data has them, even if the model does not."""
        return ()

    def check_input(self, profile: TrainingProfile, document: Document, plan: Plan) -> None:
        """Raises PipeError if the model cannot give a fair answer for the plan's new data."""

    def drift_scope(self, plan: Plan, table: Table, names: set[str]) -> tuple[Table, set[str]]:
        """Those of the rows and fields of new data that should be like training's."""
        return table, names

    def forecaster(self, run: TrainedRun) -> Forecaster | None:
        """None unless the run forecasts the steps that follow its records."""
        return None

    def array_output(self, task: Task) -> ArrayOutput | None:
        """None unless the task is one of its own, and predicts an array for each record."""
        return None


registered_parts = ExtensionPoint[RunPart]("runs")


def baseline_outputs(examples: Examples, tasks: Sequence[Task], split: str) -> Baselines:
    found: Baselines = {}
    for part in registered_parts:
        found |= part.baseline_outputs(examples, tasks, split)
    return found


def array_output(task: Task) -> ArrayOutput | None:
    return next(filter(None, (part.array_output(task) for part in registered_parts)), None)
