"""Takes the measurements of `pipe bench`, as the parts of its JSON."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from pipeline_cli.compiler.plan.planner import Planner
from pipeline_cli.core.threads import thread_count
from pipeline_cli.engine.engine import Engine
from pipeline_cli.learning.learner import learner_for
from pipeline_cli.learning.supervision.examples import Examples
from pipeline_cli.learning.training_data import TrainingData
from pipeline_cli.tools.bench.passes import engine_pass, time_passes, watching_memory
from pipeline_cli.tools.bench.steps import time_steps

if TYPE_CHECKING:
    from pipeline_cli.adapters.tensorflow.devices import Placement

# A shorter wait is the cost of handing a batch over.
_LEAST_WAIT = 0.05
# Of a worker's cores, the share that is left for records once they are sent and received. See docs/scaling.md.
_WORKER_YIELD = 0.5


@dataclass(frozen=True)
class InputNeeds:
    """How many cores or workers the input would need to keep up with the model."""

    cores: int
    cores_needed: int
    cores_needed_first_pass: int
    # Each with this machine's cores. None where sending a record would cost more than making it.
    workers_needed: int | None


def needs(speed: float, wait: float, cores: int, *, first: float, later: float, can_serve: bool) -> InputNeeds:
    """To keep up with `speed` records a second. `first` and `later` are CPU seconds per record in those passes."""
    workers: int | None = None
    if wait < _LEAST_WAIT:
        workers = 0
    elif can_serve:
        workers = math.ceil(speed * later / (cores * _WORKER_YIELD))
    return InputNeeds(cores, math.ceil(speed * later), math.ceil(speed * max(first, later)), workers)


class Benchmark:
    """Times one split, as `pipe run` would read it: whole passes, then each step, and then any model."""

    def __init__(self, planner: Planner, placement: Placement | None, split: str, *, optimize: bool) -> None:
        """With no `placement`, the passes are read as a loader reads them, and not through tf.data."""
        self._engine = engine = Engine(planner)
        self._placement, self._optimize = placement, optimize
        self.trains = planner.spec.document.train is not None and split == "train"
        if self.trains:
            self._plan = Examples.of(engine).plan(split, training=True)
        else:
            self._plan = engine.plan(split, one_pass=True)
        self.result: dict[str, Any] = {"device": placement.kind if placement else "cpu", "split": split}

    def time_passes(self, epochs: int, progress: Callable[[int], None]) -> None:
        with watching_memory() as peak:
            program = self._engine.program(
                self._plan, optimize=self._optimize, for_model=self.trains, coding=self._placement is not None
            )
            if self._placement:
                from pipeline_cli.tools.bench.dataset_pass import dataset_pass

                read_pass = dataset_pass(program, self._placement)
            else:
                read_pass = engine_pass(program)
            passes = time_passes(program, read_pass, epochs, progress)
        self.result |= {"epochs": list(map(asdict, passes)), "peak_memory_bytes": peak[0]}

    def time_steps(self) -> None:
        costs = time_steps(self._engine, self._plan, optimize=self._optimize)
        self.result |= {"stages": list(map(asdict, costs)), "bottleneck": max(costs, key=lambda it: it.share).step}

    def time_model(self) -> None:
        """Call it last: it needs a full store, and the steps' costs."""
        document, data = self._engine.planner.spec.document, TrainingData.of(self._engine, optimize=self._optimize)
        model = learner_for(document)(document).prepare(data).speed()
        if model is None:
            return
        speed, wait = model.records_per_second, model.input_wait_share
        first = sum(stage["microseconds_per_record"] for stage in self.result["stages"]) / 1e6
        # The service's work is done in other processes.
        later = first if self._engine.planner.spec.document.runtime.service else model.input_cpu_seconds_per_record
        can_serve = any(node.traits.costly for node in self._plan.nodes)
        self.result["model"] = {
            "records_per_second": speed,
            "limit": "model" if speed < model.input_records_per_second else "input",
            "input_wait_share": wait,
            **asdict(needs(speed, wait, thread_count(), first=first, later=later, can_serve=can_serve)),
        }
