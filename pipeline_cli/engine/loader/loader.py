"""The loader gives a split's elements to a training loop of the user's own."""

from __future__ import annotations

import operator
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from typing import Any

import numpy as np

from pipeline_cli.engine.loader.adapter import Adapter, map_arrays
from pipeline_cli.engine.loader.ranks import Rank
from pipeline_cli.engine.order import Place
from pipeline_cli.engine.program import Program
from pipeline_cli.io.store.fingerprints import digest, digest_array
from pipeline_cli.steps.blocks import KEY, Block, Record, elements

_STATE_VERSION = 1  # of what `state_dict` gives, which users keep in their checkpoints
_BATCHES_AHEAD = 2  # one being copied to the device, and one ready


class Loader:
    """Iterates over a split, one epoch each time. Get one from `Pipeline.loader`.

    It keeps its place in the epoch, which `state_dict` saves and `load_state_dict` restores.
    """

    def __init__(
        self,
        program: Program,
        steps: object,
        finish: Callable[[Record], Any],
        epoch: int | None,
        adapter: Adapter | None,
        rank: int,
        world_size: int,
    ) -> None:
        """`steps` describes the plan, so that another's state is refused. `finish` makes an element of a record.

        With no adapter, the arrays stay NumPy's.
        """
        plan = program.plan
        if not 0 <= operator.index(rank) < operator.index(world_size):
            raise ValueError(f"rank should be from 0 to world_size - 1; got {rank} of {world_size}")
        if world_size > 1 and not plan.result.batch:
            raise ValueError("each rank gets a part of every batch, so the spec needs a `batch` step")
        self._program, self._finish, self._adapter = program, finish, adapter
        self._fixed_epoch, self._rank = epoch, Rank(rank, world_size)
        self._fingerprint = digest(plan.seed, plan.split, digest_array(plan.rows), steps)
        # Where the newest iteration stands, and where the next one starts.
        self._place = self._start = Place(epoch or 0)
        # Only the newest iteration moves the place.
        self._newest = object()

    def __len__(self) -> int:
        count = self._program.plan.result.count
        if count.size is None:
            raise TypeError("this split repeats without end, so it has no length")
        if not count.exact:
            raise TypeError("only running can tell this split's length: call `count(split, exact=True)`")
        return count.size

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Any]:
        place, iteration = self._start, object()
        following = Place(place.epoch + 1 if self._fixed_epoch is None else self._fixed_epoch)
        self._place, self._start, self._newest = place, following, iteration
        results = self._results(place)
        if self._adapter and self._adapter.device is not None:
            results = _sent_ahead(results, self._adapter)
        for after, result in results:
            if self._newest is iteration:
                self._place = after
            yield result
        if self._newest is iteration:
            self._place = following

    def _results(self, place: Place) -> Iterator[tuple[Place, Any]]:
        """The finished elements from this place on, each with the place after it."""
        names = list(self._program.plan.result.schema.fields)
        for done, (element, last_key) in enumerate(self._elements(place), place.elements + 1):
            result = self._finish({name: element[name] for name in names})
            yield Place(place.epoch, done, last_key), map_arrays(self._converted, result)

    def _elements(self, place: Place) -> Iterator[tuple[Record, int | None]]:
        if self._rank.count == 1:
            blocks = map(_owned, self._program.blocks(place))
            return ((element, int(element[KEY].flat[-1])) for element in elements(blocks))
        return (
            (_owned({name: values[: part.size] for name, values in part.batch.items()}), part.last_key)
            for part in self._rank.parts(self._program, place)
        )

    def state_dict(self) -> dict[str, Any]:
        """The place after the last element that was given, as JSON can hold it. It is the same on every rank."""
        return {"version": _STATE_VERSION, "fingerprint": self._fingerprint, **asdict(self._place)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next iteration go on from there. Raises ValueError for the state of another loader."""
        if state.keys() != self.state_dict().keys() or state["version"] != _STATE_VERSION:
            raise ValueError("this is not what a loader's `state_dict` gives")
        if state["fingerprint"] != self._fingerprint:
            raise ValueError("this state is of a loader with another split, seed, steps or number of records")
        place = Place(state["epoch"], state["elements"], state["last_key"])
        if self._fixed_epoch not in (None, place.epoch):
            if place.elements:
                raise ValueError(f"this state is within epoch {place.epoch}, but the loader gives {self._fixed_epoch}")
            place = Place(self._fixed_epoch or 0)
        self._place, self._start, self._newest = place, place, object()

    def _converted(self, value: Any, name: str) -> Any:
        # Only NumPy has arrays of text.
        if self._adapter is None or isinstance(value, bytes) or value.dtype == object:
            return value
        return self._adapter.convert(np.asarray(value), name)


def _owned(block: Block) -> Block:
    """The block for the caller to keep: with a copy of whatever a cache, the store or another field also holds."""
    owners: set[int] = set()
    result: Block = {}
    for name, values in block.items():
        if isinstance(values, list):
            result[name] = [np.array(value, order="C") for value in values]
            continue
        owner = id(values.base if isinstance(values.base, np.ndarray) else values)
        is_own = values.flags.writeable and values.flags.c_contiguous and owner not in owners
        result[name] = values if is_own else values.copy()
        owners.add(owner)
    return result


def _sent_ahead(results: Iterator[tuple[Place, Any]], adapter: Adapter) -> Iterator[tuple[Place, Any]]:
    """Copies batches to the adapter's device while the ones before them are in use."""

    def send_next() -> tuple[Place, Any] | None:
        found = next(results, None)
        return None if found is None else (found[0], adapter.send(found[1]))

    thread = ThreadPoolExecutor(1)
    try:
        sent = deque(thread.submit(send_next) for _ in range(_BATCHES_AHEAD))
        while found := sent.popleft().result():
            sent.append(thread.submit(send_next))
            place, batch = found
            yield place, adapter.receive(batch)
    finally:
        thread.shutdown(wait=False, cancel_futures=True)
