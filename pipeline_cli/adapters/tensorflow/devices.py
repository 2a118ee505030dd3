"""Decides which devices run the model, on this machine and on others."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context

from pipeline_cli.adapters.tensorflow.cluster.team import Team
from pipeline_cli.adapters.tensorflow.failures import explaining
from pipeline_cli.compiler.spec.document import Runtime
from pipeline_cli.core.diagnostics import refusal
from pipeline_cli.core.frameworks import Dataset, Tensor, let_gpu_memory_grow
from pipeline_cli.core.wording import install_command
from pipeline_cli.engine.loader.ranks import Rank


@dataclass(frozen=True)
class Machines:
    """The machines that train one model together, and sums over them."""

    team: Team
    strategy: tf.distribute.Strategy

    @property
    def rank(self) -> Rank:
        return Rank(self.team.layout.rank, len(self.team.layout.addresses))

    def summed(self, arrays: Sequence[Any]) -> list[np.ndarray]:
        """Over all machines, each of which must call this with arrays of the same shapes."""
        flat = np.concatenate([np.ravel(np.asarray(array, np.float64)) for array in arrays])
        devices = len(self.strategy.extended.worker_devices)

        def of_replica(replica: Any) -> Tensor:
            # Only a machine's first device brings its values, or they would count several times.
            is_first = replica.replica_id_in_sync_group % devices == 0
            return tf.constant(flat if is_first else np.zeros_like(flat))

        replicas = self.strategy.experimental_distribute_values_from_function(of_replica)
        with explaining():
            total = self.strategy.reduce("SUM", replicas, axis=None).numpy()
        parts = np.split(total, np.cumsum([np.prod(array.shape, dtype=int) for array in arrays])[:-1])
        return [part.reshape(array.shape) for part, array in zip(parts, arrays, strict=True)]

    def add_up(self, variables: Sequence[Any]) -> None:
        """Gives each machine's variables their sums."""
        self._assign_sums(variables, [variable.numpy() for variable in variables])

    def copy_from_chief(self, variables: Sequence[Any]) -> None:
        if self.team.is_chief:
            self.add_up(variables)
        else:
            self._assign_sums(variables, [np.zeros(tuple(variable.shape)) for variable in variables])

    def _assign_sums(self, variables: Sequence[Any], values: Sequence[Any]) -> None:
        if not variables:
            return
        for variable, total in zip(variables, self.summed(values), strict=True):
            variable.assign(tf.cast(total, variable.dtype))


@dataclass(frozen=True)
class Placement:
    """The devices that run the model. `place` chooses them."""

    devices: tuple[str, ...]
    # Whether each of the devices has a copy of the model.
    mirrored: bool = False
    machines: Machines | None = None

    def __str__(self) -> str:
        own = ", ".join(device.rpartition("device:")[2] for device in self.devices)
        return f"{own} of each of {self.machines.rank.count} machines" if self.machines else own

    @property
    def kind(self) -> str:
        return "gpu" if "GPU" in self.devices[0] else "cpu"

    @property
    def is_chief(self) -> bool:
        return self.machines is None or self.machines.team.is_chief

    def strategy(self) -> tf.distribute.Strategy | None:
        if self.machines:
            return self.machines.strategy
        if not self.mirrored:
            return None
        # On CPUs the default is collectives, whose keys a second model in the process would use again.
        summing = tf.distribute.ReductionToOneDevice() if self.kind == "cpu" else None
        return tf.distribute.MirroredStrategy(list(self.devices), summing)

    def scope(self) -> contextlib.AbstractContextManager[object]:
        """For all that runs the model."""
        return contextlib.nullcontext() if self.mirrored or self.machines else tf.device(self.devices[0])

    def feeding(self, dataset: Dataset) -> Dataset:
        """Copies each batch to the device while the one before it is in use."""
        if self.mirrored or self.devices[0].endswith("CPU:0"):
            return dataset
        return dataset.apply(tf.data.experimental.prefetch_to_device(self.devices[0], 2))


def share_gpus(*, hidden: bool = False) -> None:
    """Takes no more of the GPUs' memory than is needed, or none. It works only before the first op runs."""
    let_gpu_memory_grow()
    if hidden:
        # A program that has already started TensorFlow keeps its own settings.
        with contextlib.suppress(RuntimeError):
            tf.config.set_visible_devices([], "GPU")


def visible_gpus() -> list[str]:
    return [device.name for device in tf.config.list_logical_devices("GPU")]


def place(runtime: Runtime, gpus: Sequence[str] | None = None, team: Team | None = None) -> Placement:
    """With no team, `multi_worker` is as `auto`."""
    share_gpus(hidden=runtime.device == "cpu")
    machines = Machines(team, _strategy_of(team)) if team else None
    gpus = visible_gpus() if gpus is None else gpus
    if runtime.device == "gpu" and not gpus:
        hint = f"Run {install_command('gpu')} and check CUDA_VISIBLE_DEVICES; `--verbose` shows TensorFlow's reason."
        raise refusal("no-gpu", "a GPU was asked for, but TensorFlow sees none", hint=hint)
    if machines:
        own = tuple(machines.strategy.extended.worker_devices)
        return Placement(own, len(own) > 1, machines)
    cpus = [device.name for device in tf.config.list_logical_devices("CPU")]
    devices = gpus if gpus and runtime.device != "cpu" else cpus
    if runtime.strategy == "mirrored" or (runtime.strategy != "single" and devices is gpus and len(gpus) > 1):
        return Placement(tuple(devices), mirrored=True)
    return Placement((devices[0],))


def _strategy_of(team: Team) -> tf.distribute.Strategy:
    layout = team.layout
    # TensorFlow's own coordination would abort the process when a machine is lost, before the team can name it.
    context.context().configure_coordination_service("")
    resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(
        tf.train.ClusterSpec({"worker": list(layout.addresses)}),
        task_type="worker",
        task_id=layout.rank,
        num_accelerators={"GPU": len(tf.config.get_visible_devices("GPU"))},
        rpc_layer="grpc",
    )
    team.barrier()
    with explaining():
        return tf.distribute.MultiWorkerMirroredStrategy(resolver)
