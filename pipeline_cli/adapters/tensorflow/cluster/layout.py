"""Reads the machines' addresses from TF_CONFIG or from Slurm."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel, NonNegativeInt, ValidationError

from pipeline_cli.adapters.tensorflow.cluster.slurm import slurm_tasks
from pipeline_cli.core.diagnostics import PipeError, refusal

_Job = Literal["chief", "worker"]
_ADDRESS = re.compile(r"([\w.-]+|\[[0-9a-fA-F:.]+\]):([1-9]\d{0,4})")
_EXAMPLE = 'For example: {"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"type": "worker", "index": 0}}'


class _Task(BaseModel):
    type: _Job
    index: NonNegativeInt = 0


class _Config(BaseModel):
    cluster: dict[_Job, list[str]]
    task: _Task


@dataclass(frozen=True)
class Layout:
    """The machines of a run, and which of them this is."""

    # The chief's comes first.
    addresses: tuple[str, ...]
    # This machine's place among them.
    rank: int
    # Whether the chief is a job of its own, so that workers are numbered from the next.
    has_chief_job: bool = False

    def name(self, rank: int) -> str:
        worker = rank - 1 if self.has_chief_job else rank
        title = "the chief" if worker < 0 else f"worker {worker}"
        return f"{title} ({self.addresses[rank]})"

    def endpoint(self, rank: int) -> tuple[str, int]:
        host, _, port = self.addresses[rank].rpartition(":")
        return host.strip("[]"), int(port)


def find_layout() -> Layout:
    """Raises PipeError."""
    if text := os.environ.get("TF_CONFIG"):
        return _from_config(text)
    if "SLURM_STEP_NODELIST" in os.environ:
        return _from_slurm()
    hint = f"Set TF_CONFIG on each machine, or start them with Slurm's `srun`. {_EXAMPLE}"
    raise refusal("no-cluster", "`multi_worker` needs a cluster, but none is described", hint=hint)


def _from_config(text: str) -> Layout:
    try:
        config = _Config.model_validate_json(text)
    except ValidationError as failure:
        first = failure.errors()[0]
        place = ".".join(str(part) for part in first["loc"] if part != "[key]")
        raise _bad_config(f"{place}: {first['msg']}" if place else first["msg"]) from None
    chiefs, task = config.cluster.get("chief", []), config.task
    addresses = (*chiefs, *config.cluster.get("worker", []))
    for address in addresses:
        found = _ADDRESS.fullmatch(address)
        if not found or int(found[2]) >= 2**16:
            raise _bad_config(f"'{address}' should be HOST:PORT")
        if addresses.count(address) > 1:
            raise _bad_config(f"it lists {address} twice")
    if len(chiefs) > 1:
        raise _bad_config("it lists several chiefs")
    if task.index >= len(config.cluster.get(task.type, [])):
        raise _bad_config(f"this is {task.type} {task.index}, which its cluster does not list")
    rank = len(chiefs) + task.index if task.type == "worker" else task.index
    return Layout(addresses, rank, bool(chiefs))


def _bad_config(cause: str) -> PipeError:
    return refusal("no-cluster", f"TF_CONFIG does not describe a cluster: {cause}", hint=_EXAMPLE)


def _from_slurm() -> Layout:
    try:
        return Layout(*slurm_tasks())
    except ValueError as error:
        raise refusal("no-cluster", f"Slurm's variables do not describe a cluster: {error}") from None
