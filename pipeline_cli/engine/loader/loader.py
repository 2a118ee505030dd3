"""A split as NumPy, PyTorch or JAX arrays, for a training loop of the user's own."""

from __future__ import annotations

import importlib
import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict
from typing import Any, Literal

import numpy as np

from pipeline_cli.core.diagnostics import refusal
from pipeline_cli.engine.loader.ranks import Rank
from pipeline_cli.engine.loader.transfers import map_arrays, transfer_to
from pipeline_cli.engine.order import Place
from pipeline_cli.engine.program import Program
from pipeline_cli.io.store.fingerprints import digest, digest_array
from pipeline_cli.steps.blocks import KEY, Block, Record, elements

Framework = Literal["numpy", "torch", "jax"]
_STATE_VERSION = 1


class Loader:
    """Iterates over a split. Get one from `Pipeline.loader`."""

    def __init__(
        self,
        program: Program,
        steps: object,
        finish: Callable[[Record], Any],
        epoch: int | None,
        framework: Framework,
        rank: int,
        world_size: int,
        device: Any = None,
    ) -> None:
        plan = program.plan
        if not 0 <= operator.index(rank) < operator.index(world_size):
            raise ValueError(f"rank should be from 0 to world_size - 1; got {rank} of {world_size}")
        if world_size > 1 and not plan.result.batch:
            raise ValueError("each rank gets a part of every batch, so the spec needs a `batch` step")
        self._program, self._finish, self._convert = program, finish, _converter(framework, device)
        self._transfer = None if device is None else transfer_to(framework, device)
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
        if self._transfer:
            results = self._transfer.ahead(results)
        for after, result in results:
            if self._newest is iteration:
                self._place = after
            yield result
        if self._newest is iteration:
            self._place = following

    def _results(self, place: Place) -> Iterator[tuple[Place, Any]]:
        """Each with the place after it."""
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
        # Neither framework has text.
        if self._convert is None or isinstance(value, bytes) or value.dtype == object:
            return value
        return self._convert(np.asarray(value), name)


def _owned(block: Block) -> Block:
    """With a copy of whatever a cache, the store or another field also holds."""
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


def _converter(framework: str, device: Any) -> Callable[[np.ndarray, str], Any] | None:
    if framework not in ("numpy", "torch", "jax"):
        raise ValueError(f"framework should be 'numpy', 'torch' or 'jax'; got {framework!r}")
    try:
        module = importlib.import_module(framework)
    except ImportError:
        raise refusal(
            "missing-library", f"{framework} is not installed", hint=f"Run `pip install {framework}`."
        ) from None

    def to_jax(array: np.ndarray, name: str) -> Any:
        kept = module.dtypes.canonicalize_dtype(array.dtype)
        if kept != array.dtype and kept.kind in "iu" and (array.astype(kept) != array).any():
            hint = "Set JAX_ENABLE_X64=1, or drop the field."
            raise refusal("bad-value", f"{name} has a value that JAX's {kept} cannot hold", hint=hint)
        try:
            return module.numpy.asarray(array, device=device)
        except ValueError as error:
            hint = "Each batch must divide evenly among the devices; `drop_remainder: true` drops a short last one."
            raise refusal("bad-value", f"{name} does not fit the sharding: {error}", hint=hint) from None

    return {"numpy": None, "torch": lambda array, _: module.from_numpy(array), "jax": to_jax}[framework]
