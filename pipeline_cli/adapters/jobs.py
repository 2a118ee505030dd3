"""Finds this process's rank in a training job of several, such as torchrun, Accelerate, Lightning or JAX start."""

from __future__ import annotations

import contextlib
import operator
import os
import sys
from typing import Any

from pipeline_cli.adapters.lightning import epoch_read_ahead, hand_over_saved_states
from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.core.diagnostics import notices
from pipeline_cli.engine.loader.adapter import Adapter
from pipeline_cli.engine.loader.loader import what_is_read
from pipeline_cli.engine.loader.ranks import Rank
from pipeline_cli.io.store.fingerprints import digest

_ALONE = Rank(0, 1)
# These tell of other processes, but not that they train one model: Slurm and MPI also start the trials of a search.
# Lightning sets WORLD_SIZE with no RANK, in some of its processes, before it forms their group.
_PROCESS_COUNTS = ("WORLD_SIZE", "SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE")
# For each split and chain of steps, a digest of each set of records that this process has shared out, in turn.
_shared_out: dict[str, list[str]] = {}


class CurrentJob:
    """Tells one loader its rank: from its arguments, or else its sharding, or else for `train` from the job."""

    def __init__(self, plan: Plan, adapter: Adapter | None, rank: int | None, world_size: int | None) -> None:
        self._plan, self._said, self._is_compared = plan, set[str](), False
        self._given, required = _given_rank(rank, world_size), adapter.required_rank() if adapter else None
        if required and self._given is None:
            # Each process holds the same global array, so a held-out split is still whole.
            self._given = required
            if plan.split == "train" and required.count > 1:
                self._announce(required, "the sharding")
        elif required and self._given and self._given.count not in (1, required.count):
            raise ValueError(f"the sharding needs a world_size of {required.count}; got {world_size}")
        if self._given:
            self._check(self._given)

    def rank(self) -> Rank:
        rank = self._find_rank()
        if rank.count > 1 and not self._is_compared and (store := _store_of_group(rank)) is not None:
            self._is_compared = True
            if _differs_from_first_rank(self._plan, store):
                self._say(
                    f"Rank {rank.number} has other records in '{self._plan.split}' than another rank, or another order "
                    "or seed, so their parts will repeat some records and miss others. Load the same on every rank: "
                    "seed any shuffle of `data`. If each rank is meant to load its own, pass `world_size=1`."
                )
        return rank

    def _find_rank(self) -> Rank:
        if self._given or self._plan.split != "train":
            return self._given or _ALONE
        rank, origin = _rank_in_job()
        if _has_shard(self._plan):
            if rank.count > 1:
                self._say("The spec shares out 'train' with `shard`, so the loader does not divide it again.")
            return _ALONE
        if rank.count > 1:
            self._check(rank)
            self._announce(rank, origin)
        elif not origin and (name := next((name for name in _PROCESS_COUNTS if _number(name) > 1), None)):
            self._say(
                f"{name} is {_number(name)}, but no process group has been formed, so this process gets all of "
                "'train'. If the processes train one model, pass `rank` and `world_size`; if not, `world_size=1`."
            )
        return rank

    def epoch_read_ahead(self) -> int | None:
        return epoch_read_ahead()

    def before_epoch(self) -> None:
        hand_over_saved_states()

    def _check(self, rank: Rank) -> None:
        if rank.count > 1 and not self._plan.result.batch:
            raise ValueError(
                f"each of {rank.count} ranks gets a part of every batch, so the spec needs a `batch` step; "
                "`world_size=1` gives this process every record"
            )

    def _announce(self, rank: Rank, origin: str) -> None:
        self._say(
            f"This is rank {rank.number} of {rank.count}, by {origin}, so it gets its part of each batch of 'train'."
        )

    def _say(self, message: str) -> None:
        # As a warning, since Python shows nothing less in a program that has not set up logging.
        if message not in self._said:
            self._said.add(message)
            notices.warning("%s", message)


def warn_if_unshared(plan: Plan) -> None:
    """For a tf.data.Dataset. It stays whole in a job, since Keras and tf.distribute share it out themselves."""
    rank, origin = _rank_in_job()
    if plan.split == "train" and rank.count > 1 and not _has_shard(plan):
        message = "By %s there are %d processes, and `dataset` gives each all of 'train'. `loader` gives each a part."
        notices.warning(message, origin, rank.count)


def _given_rank(rank: int | None, world_size: int | None) -> Rank | None:
    if rank is None and world_size is None:
        return None
    count = 1 if world_size is None else operator.index(world_size)
    if rank is None and count > 1:
        found, origin = _rank_in_job()
        if found.count not in (1, count):
            raise ValueError(f"world_size is {count}, but {found.count} by {origin}, so give `rank` too")
        return Rank(found.number, count)
    number = 0 if rank is None else operator.index(rank)
    if not 0 <= number < count:
        raise ValueError(f"rank should be from 0 to world_size - 1; got {number} of {count}")
    return Rank(number, count)


def _rank_in_job() -> tuple[Rank, str]:
    """The rank, and what tells it, if anything does. A framework that is not imported yet has formed no group."""
    group, jax = sys.modules.get("torch.distributed"), sys.modules.get("jax")
    if group and group.is_available() and group.is_initialized():
        return Rank(group.get_rank(), group.get_world_size()), "torch.distributed"
    if jax and jax.distributed.is_initialized():
        return Rank(jax.process_index(), jax.process_count()), "jax.distributed"
    rank = Rank(_number("RANK"), _number("WORLD_SIZE"))
    if rank.number >= rank.count > 0:
        raise ValueError(f"RANK should be from 0 to WORLD_SIZE - 1; got {rank.number} of {rank.count}")
    return (rank, "RANK and WORLD_SIZE") if 0 <= rank.number < rank.count else (_ALONE, "")


def _store_of_group(rank: Rank) -> Any:
    """The key-value store of torch.distributed, if its processes are the ones that share the batches."""
    if _rank_in_job() != (rank, "torch.distributed"):
        return None
    torch = sys.modules["torch"]
    # A DataLoader's forked worker would talk over its parent's connection.
    if torch.utils.data.get_worker_info() is None:
        with contextlib.suppress(AttributeError, RuntimeError):
            return torch.distributed.group.WORLD.get_group_store()
    return None


def _differs_from_first_rank(plan: Plan, store: Any) -> bool:
    """The first rank to come leaves a digest of its records, and later ones compare. No rank waits for another.

    Loaders are paired by their turn, which a rank that reads other data alone can upset. So this is no ground to stop.
    """
    # torchrun's store outlives the processes that it restarts.
    name = digest(_number("TORCHELASTIC_RESTART_COUNT"), plan.split, [node.id for node in plan.nodes])
    records, turns = digest(*what_is_read(plan)), _shared_out.setdefault(name, [])
    if records not in turns:
        turns.append(records)
    try:
        return bool(store.compare_set(f"pipe/{name}/{turns.index(records)}", "", records) != records.encode())
    except RuntimeError:
        # The process that held the store has ended.
        return False


def _number(variable: str) -> int:
    """-1 if it is not set to a count, as launchers themselves write that."""
    text = os.environ.get(variable, "").strip()
    return int(text) if text.isdecimal() else -1


def _has_shard(plan: Plan) -> bool:
    """Whether a step keeps one trainer's slice. Fitting skips such a slice, so that all trainers fit alike."""
    steps = (node.step for node in (*plan.on_positions, *plan.nodes))
    return any(step.effect == "slice" and step.skipped_when_fitting for step in steps)
