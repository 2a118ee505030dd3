"""Keeps working copies of the remote shards that an epoch is drawing from, where the store cannot hold them all.

The order is known before any record is read. So a shard is fetched shortly before its first record is due, only as
far as this rank has yet to read it, and is let go after its last.
"""

from __future__ import annotations

import functools
import itertools
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.engine.caching.entry_keys import PathColumn, path_columns
from pipeline_cli.engine.caching.storing import StoredOp
from pipeline_cli.io.locations.access import member_range, size_of
from pipeline_cli.io.locations.addresses import is_remote
from pipeline_cli.io.locations.lookup_cache import lookup_cache
from pipeline_cli.io.locations.shards import Shard, outgrows_store
from pipeline_cli.io.tables.columns import Text
from pipeline_cli.io.tables.shards import sharding_of
from pipeline_cli.steps.base import Node
from pipeline_cli.steps.blocks import EPOCH_SHIFT, KEY, POSITION_MASK, Block, pieces, uniform_runs
from pipeline_cli.steps.mixing.mix_parts import MixParts
from pipeline_cli.steps.stream.shuffle import Shuffle

_PATHS_SAMPLED = 64  # to tell whether any is remote, without reading them all
_RECORDS_AT_ONCE = 64  # passed on together, so that fetching stays in step with the reading
# How much of its own length a visit is fetched ahead. A little under all, so that an epoch's first shards come first.
_LEAD = 0.9
_BYTES_HELD_IN_ORDER = 2**25  # at a time, of a shard that is read from its start to its end


@dataclass(frozen=True)
class _Reading:
    """What one plan reads from remote shards. A step such as `explode`, and each part of a mix, has a plan upstream."""

    plan: Plan
    # Where the positions of its source lie among those of the spec's.
    positions: range
    # The columns whose values lie in shards, and those that name files in them.
    columns: Sequence[Text]
    files: Sequence[PathColumn]

    @classmethod
    def of(cls, plan: Plan, first: int) -> _Reading:
        columns = [plan.table.columns[name] for name in plan.fields_read]
        texts = [column for column in columns if isinstance(column, Text) and column.data.is_remote]
        length = (plan.source.source_table or plan.table).length
        return cls(plan, range(first, first + length), texts, remote_files(plan))

    def sizes(self) -> dict[object, int]:
        """The bytes of each shard."""
        parts = (part for column in self.columns for part in column.data.parts)
        sizes: dict[object, int] = {
            it: max(it.size, it.stored.size) for it in parts if isinstance(it, Shard) and it.is_remote
        }
        if self.files and (sharding := sharding_of(self.plan.source.source_table or self.plan.table)):
            sizes |= {archive: size_of(archive) for archive in filter(is_remote, sharding.archives)}
        return sizes

    @functools.cached_property
    def _stored(self) -> StoredOp | None:
        """For a plan upstream, whose results the program does not know of."""
        plan = self.plan
        return StoredOp.of(plan, plan.table.columns, (), lookup_cache().store) if plan.stored else None

    def ranges(self, positions: np.ndarray, *, is_upstream: bool) -> Iterator[tuple[Shard, np.ndarray]]:
        """Shards, each with a row for the start and the end of some values of these records."""
        positions = positions[(positions >= self.positions.start) & (positions < self.positions.stop)]
        positions = positions - self.positions.start
        if is_upstream and not self.plan.expanded_by and self._stored:
            positions = self._stored.lacking(positions)
        for column in self.columns:
            codes, parts = column.codes[positions].ravel(), column.data.parts
            bounds = np.stack([column.starts[codes], column.ends[codes]], 1)
            bounds = bounds[bounds[:, 0] < bounds[:, 1]]
            firsts = np.cumsum([0, *(part.size for part in parts)])
            owners = np.searchsorted(firsts, bounds[:, 0], side="right") - 1
            for owner in np.unique(owners).tolist():
                if isinstance(part := parts[owner], Shard):
                    yield part, bounds[owners == owner] - firsts[owner]
        for paths in self.files:
            members = map(member_range, paths.addresses(paths.column.take(positions).flat))
            yield from ((shard, np.array([bounds])) for shard, *bounds in filter(None, members))


@dataclass(frozen=True)
class RemoteShards:
    """The remote shards that a plan reads as it runs."""

    plan: Plan
    readings: Sequence[_Reading]
    # By position in the source, the number of the record's shard.
    numbers: np.ndarray
    count: int
    # In bytes: of all the source's shards, and of the store.
    size: int
    budget: int

    @classmethod
    def of(cls, plan: Plan) -> RemoteShards | None:
        """None unless there are some, and they are more than the store keeps."""
        readings = [it for it in _readings(plan, 0) if it.sizes()]
        sizes = {shard: size for reading in readings for shard, size in reading.sizes().items()}
        if not (readings and outgrows_store(sum(sizes.values()), budget := readings[0].plan.store_budget)):
            return None
        sharding = sharding_of(plan.source.source_table or plan.table)
        return sharding and cls(plan, readings, sharding.numbers, len(sizes), sum(sizes.values()), budget)

    def ranges(self, positions: np.ndarray) -> dict[Shard, np.ndarray]:
        """For each shard that these records of the source lie in, a row with the start and the end of each value."""
        found = defaultdict[Shard, list[np.ndarray]](list)
        for reading in self.readings:
            for shard, bounds in reading.ranges(positions, is_upstream=reading.plan is not self.plan):
                found[shard].append(bounds)
        return {shard: np.concatenate(rows) for shard, rows in found.items() if shard.is_remote}


def _upstream(plan: Plan) -> Sequence[Plan]:
    return plan.upstream[plan.expanded_by.id] if plan.expanded_by else ()


def _is_mix(plan: Plan) -> bool:
    return plan.expanded_by is not None and isinstance(plan.expanded_by.step, MixParts)


def _readings(plan: Plan, first: int) -> Iterator[_Reading]:
    """The sources of a mix's parts lie end to end."""
    start = first
    for parents in _upstream(plan):
        yield from _readings(parents, start)
        start += (parents.source.source_table or parents.table).length
    yield _Reading.of(plan, first)


def remote_files(plan: Plan) -> list[PathColumn]:
    """The columns that name remote files for the plan's steps to open."""
    openers = [node for node in (*plan.stored, *plan.nodes) if node.traits.opens]
    sample = plan.rows[:: len(plan.rows) // _PATHS_SAMPLED + 1]
    return [it for it in path_columns(openers) if any(map(is_remote, it.addresses(it.column.take(sample).flat)))]


def scattering_node(plan: Plan) -> Node | None:
    """The step after which records are read from all shards at once, if there is one."""
    for node in reversed(plan.on_positions):
        if node.traits.random and node.step.buffer_size is None:
            return None if isinstance(node.step, Shuffle) and node.step.shards else node
    if _is_mix(plan):
        return plan.expanded_by if plan.split == "train" else None
    return next(map(scattering_node, _upstream(plan)), None)


@dataclass(frozen=True)
class _Visit:
    """Records of one shard, with the places in the stream of the first and the last."""

    positions: np.ndarray
    first: int
    last: int

    @property
    def fetched_from(self) -> float:
        return self.first - _LEAD * (self.last - self.first + 1) - _RECORDS_AT_ONCE


class ShardHolder:
    """Passes a stream of keys on, and sees that their shards have working copies for as long as they are needed."""

    def __init__(self, shards: RemoteShards, lacking: Callable[[np.ndarray], np.ndarray]) -> None:
        """`lacking` gives those of some positions that have to be read."""
        self._shards, self._lacking, self._in_source = shards, lacking, shards.plan.table.source_positions

    def __call__(self, keys: Iterator[Block]) -> Iterator[Block]:
        due: deque[_Visit] = deque()
        # What releases each copy, with the place of its last record.
        held: list[tuple[int, Callable[[], None]]] = []
        place = 0
        try:
            for blocks, visits in self._planned(keys):
                due = deque(sorted([*due, *visits], key=lambda visit: visit.fetched_from))
                for block in small_blocks(blocks):
                    place += block[KEY].size
                    while due and due[0].fetched_from < place:
                        visit = due.popleft()
                        ranges = self._shards.ranges(np.unique(self._in_source(self._lacking(visit.positions))))
                        held += [(visit.last, shard.hold(*bounds.T)) for shard, bounds in ranges.items()]
                    if ended := [release for last, release in held if last < place]:
                        # Threads read these records later. Their keys are dropped once they and all before are done.
                        block = {KEY: block[KEY].copy()}
                        held = [it for it in held if it[0] >= place]
                        for release in ended:
                            weakref.finalize(block[KEY], release)
                    yield block
        finally:
            for _, release in held:
                release()

    def _planned(self, keys: Iterator[Block]) -> Iterator[tuple[list[Block], list[_Visit]]]:
        """Runs of blocks, each with the visits that it is the first to need. It looks a whole pass ahead."""
        waiting: list[Block] = []
        # The keys of the pass that has not ended yet, and how many came before them.
        rest: list[np.ndarray] = []
        done = 0
        for block in keys:
            rest.append(flat := block[KEY].reshape(-1))
            if len(flat) and (newest := flat[-1] >> EPOCH_SHIFT) != next(filter(len, rest))[0] >> EPOCH_SHIFT:
                joined = np.concatenate(rest)
                end = np.flatnonzero(joined >> EPOCH_SHIFT != newest)[-1] + 1
                # This block waits, since it holds records of the next pass.
                yield waiting, self._visits(joined[:end], done)
                waiting, rest, done = [], [joined[end:]], done + int(end)
            waiting.append(block)
        if waiting:
            yield waiting, self._visits(np.concatenate(rest), done)

    def _visits(self, keys: np.ndarray, before: int) -> list[_Visit]:
        """`before` keys came before these."""
        visits = []
        for start, end in itertools.pairwise([0, *np.flatnonzero(np.diff(keys >> EPOCH_SHIFT)) + 1, len(keys)]):
            positions = keys[start:end] & POSITION_MASK
            in_source = self._in_source(positions)
            numbers = self._shards.numbers[in_source]
            order = np.argsort(numbers, kind="stable")
            for places in filter(len, np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1)):
                for part in self._parts(places, in_source[places]):
                    first, last = (part[[0, -1]] + before + start).tolist()
                    visits.append(_Visit(positions[part], first, last))
        return visits

    def _parts(self, places: np.ndarray, positions: np.ndarray) -> list[np.ndarray]:
        """A large shard that is read in order is fetched a part at a time, unless it must be unpacked."""
        shards = self._shards
        count = min(shards.size // shards.count // _BYTES_HELD_IN_ORDER, len(places))
        if count < 2 or (np.diff(positions) < 0).any() or any(it.unpack() for it in shards.ranges(positions[:1])):
            return [places]
        return np.array_split(places, count)


def small_blocks(blocks: Iterable[Block]) -> Iterator[Block]:
    """The same keys, or batches of keys, a few records at a time."""
    for run in (run for block in blocks for run in uniform_runs(block)):
        yield from pieces(run, max(1, _RECORDS_AT_ONCE // np.size(run[KEY][0])))
