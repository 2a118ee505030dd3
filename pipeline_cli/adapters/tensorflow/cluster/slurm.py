"""The tasks of a Slurm job step, from the variables that `srun` sets.

TensorFlow's resolver sorts the nodes, while Slurm numbers its tasks in the order of its own list.
"""

from __future__ import annotations

import itertools
import math
import os
import re
from collections import Counter

# The first port follows from the job's number, so that jobs that share a node get different ports.
_FIRST_PORT = 15_000
_JOBS_APART = 1000
_PORTS_PER_JOB = 16
_LAST_PORT = 2**16 - 1
# More nodes or tasks than any cluster has. A longer list is refused before it is spelled out.
_MOST_TASKS = 10**6
_HOST_PATTERN = r"(?:[\w.-]|\[[\d,-]+\])+"


def slurm_tasks() -> tuple[tuple[str, ...], int]:
    """Each task's HOST:PORT, and this task's place among them. Raises ValueError with the cause."""
    hosts = expand_hosts(_variable("SLURM_STEP_NODELIST"))
    counts = _expand_counts(_variable("SLURM_STEP_TASKS_PER_NODE", "SLURM_TASKS_PER_NODE"))
    if len(hosts) != len(counts):
        raise ValueError(f"they list {len(hosts)} nodes, but counts of tasks for {len(counts)}")
    total = _number("SLURM_STEP_NUM_TASKS", sum(counts))
    if total != sum(counts):
        raise ValueError(f"the step has {total} tasks, but its nodes have {sum(counts)}")
    usual_port = _FIRST_PORT + _number("SLURM_JOB_ID", 0) % _JOBS_APART * _PORTS_PER_JOB
    first_port = _number("PIPE_CLUSTER_PORT", usual_port)
    if not 0 < first_port <= _LAST_PORT + 1 - max(counts):
        raise ValueError(f"PIPE_CLUSTER_PORT is {first_port}, which leaves no port for some tasks")
    addresses = tuple(
        f"{host}:{first_port + task}" for host, count in zip(hosts, counts, strict=True) for task in range(count)
    )
    return addresses, _own_rank(hosts, counts)


def _own_rank(hosts: list[str], counts: list[int]) -> int:
    """With `--distribution=cyclic`, task numbers go round the nodes, so the node and the place on it count first."""
    if not {"SLURM_NODEID", "SLURM_LOCALID"} <= os.environ.keys():
        if (rank := _number("SLURM_PROCID")) >= sum(counts):
            raise ValueError(f"this is task {rank}, but there are only {sum(counts)}")
        return rank
    name, task = os.environ.get("SLURMD_NODENAME"), _number("SLURM_LOCALID")
    node = hosts.index(name) if name in hosts else _number("SLURM_NODEID")
    if node >= len(counts) or task >= counts[node]:
        raise ValueError(f"this is task {task} of node {node}, which they do not list")
    return sum(counts[:node]) + task


def expand_hosts(text: str) -> list[str]:
    """The names in a host list such as `gpu[08-10,3],rack[1-2]n[1-4]-ib`, in the order written."""
    if not re.fullmatch(rf"{_HOST_PATTERN}(,{_HOST_PATTERN})*", text):
        raise ValueError(f"'{text}' is not a list of hosts")
    hosts: list[str] = []
    for pattern in re.findall(_HOST_PATTERN, text):
        # Every second part is what stood in brackets.
        parts = re.split(r"\[(.*?)\]", pattern)
        choices = [_expand_ranges(part) if number % 2 else [part] for number, part in enumerate(parts)]
        _check_size(len(hosts) + math.prod(map(len, choices)), text)
        hosts += map("".join, itertools.product(*choices))
    [(commonest, times)] = Counter(hosts).most_common(1)
    if times > 1:
        raise ValueError(f"they list {commonest} twice")
    return hosts


def _expand_ranges(text: str) -> list[str]:
    """The numbers in `08-10,3`. Each is as wide as the first of its range."""
    numbers: list[str] = []
    for part in text.split(","):
        found = re.fullmatch(r"(\d+)(?:-(\d+))?", part)
        if not found or int(found[1]) > int(found[2] or found[1]):
            raise ValueError(f"'{part}' is not a range of nodes")
        first, last = int(found[1]), int(found[2] or found[1])
        _check_size(len(numbers) + last - first, text)
        numbers += (str(number).zfill(len(found[1])) for number in range(first, last + 1))
    return numbers


def _expand_counts(text: str) -> list[int]:
    """Each node's count of tasks, from a list such as `2(x3),1`."""
    counts: list[int] = []
    for part in text.split(","):
        if not (found := re.fullmatch(r"([1-9]\d*)(?:\(x([1-9]\d*)\))?", part)):
            raise ValueError(f"'{text}' is not a list of tasks for each node")
        count, nodes = int(found[1]), int(found[2] or 1)
        _check_size(sum(counts) + count * nodes, text)
        counts += [count] * nodes
    return counts


def _check_size(size: int, text: str) -> None:
    if size > _MOST_TASKS:
        raise ValueError(f"'{text}' stands for more than {_MOST_TASKS:,} tasks")


def _variable(*names: str) -> str:
    """The value of the first of these that is set."""
    for name in names:
        if text := os.environ.get(name):
            return text
    raise ValueError(f"{names[0]} is not set")


def _number(name: str, default: int | None = None) -> int:
    if default is not None and not os.environ.get(name):
        return default
    if not (text := _variable(name)).isdecimal():
        raise ValueError(f"{name} is '{text}', which is not a whole number")
    return int(text)
