"""A split as NumPy, PyTorch or JAX arrays, for a training loop of the user's own."""

from __future__ import annotations

import importlib
import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict
from typing import Any, Literal

import numpy as np

from pipeline_cli.diagnostics import refusal
from pipeline_cli.engine.order import Place
from pipeline_cli.engine.program import Program
from pipeline_cli.store.fingerprints import digest, digest_array
from pipeline_cli.transforms.blocks import KEY, Block, Record, elements, uniform_runs

Framework = Literal["numpy", "torch", "jax"]
_STATE_VERSION = 1
# A hidden field. It marks a record that is read only to give its types and shapes to a rank with an empty part.
_SPARE = "__spare__"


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
    ) -> None:
        plan = program.plan
        if not 0 <= operator.index(rank) < operator.index(world_size):
            raise ValueError(f"rank should be from 0 to world_size - 1; got {rank} of {world_size}")
        if world_size > 1 and not plan.result.batch:
            raise ValueError("each rank gets a part of every batch, so the spec needs a `batch` step")
        self._program, self._finish, self._convert = program, finish, _converter(framework)
        self._fixed_epoch, self._rank, self._world_size = epoch, rank, world_size
        self._fingerprint = digest(plan.seed, plan.split, digest_array(plan.rows), steps)
        # Where the newest iteration stands, and where the next one starts.
        self._place = self._start = Place(epoch or 0)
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
        names, is_shared = list(self._program.plan.result.schema.fields), self._world_size > 1
        is_narrowed = is_shared and self._program.can_narrow
        blocks = self._program.blocks(place, narrow=self._narrowed if is_narrowed else iter)
        for done, element in enumerate(elements(map(_owned, blocks)), place.elements + 1):
            keys = element[KEY]
            part = slice(0) if _SPARE in element else self._part(len(keys)) if is_shared and not is_narrowed else None
            result = self._finish({name: element[name] if part is None else element[name][part] for name in names})
            if self._newest is iteration:
                self._place = Place(place.epoch, done, None if is_narrowed else int(keys.flat[-1]))
            yield self._converted(result)
        if self._newest is iteration:
            self._place = following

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

    def _part(self, size: int) -> slice:
        each, more = divmod(size, self._world_size)
        start = self._rank * each + min(self._rank, more)
        return slice(start, start + each + (self._rank < more))

    def _narrowed(self, blocks: Iterator[Block]) -> Iterator[Block]:
        for block in blocks:
            for keys in (run[KEY] for run in uniform_runs(block)):
                mine = keys[:, self._part(keys.shape[1])]
                yield {KEY: mine} if mine.size else {KEY: keys[:, :1], _SPARE: keys[:, :1]}

    def _converted(self, value: Any, name: str = "the target") -> Any:
        if self._convert is None:
            return value
        if isinstance(value, tuple):
            return tuple(map(self._converted, value))
        if isinstance(value, dict):
            return {name: self._converted(item, f"'{name}'") for name, item in value.items()}
        # Neither framework has text.
        return value if isinstance(value, bytes) or value.dtype == object else self._convert(np.asarray(value), name)


def _owned(block: Block) -> Block:
    """With a copy of whatever a cache, the store or another field also holds."""
    owners, result = set[int](), dict[str, Any]()
    for name, values in block.items():
        if isinstance(values, list):
            result[name] = [np.array(value, order="C") for value in values]
            continue
        owner = id(values.base if isinstance(values.base, np.ndarray) else values)
        is_own = values.flags.writeable and values.flags.c_contiguous and owner not in owners
        result[name] = values if is_own else values.copy()
        owners.add(owner)
    return result


def _converter(framework: str) -> Callable[[np.ndarray, str], Any] | None:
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
        return module.numpy.asarray(array)

    return {"numpy": None, "torch": lambda array, _: module.from_numpy(array), "jax": to_jax}[framework]
