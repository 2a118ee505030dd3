"""Gives a loader's batches to JAX: on one device, or as global arrays over the devices of several processes."""

from __future__ import annotations

from typing import Any

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from pipeline_cli.core.diagnostics import refusal
from pipeline_cli.engine.loader.adapter import Adapter
from pipeline_cli.engine.loader.ranks import Rank
from pipeline_cli.steps.flow import Flow

_UNEVEN_HINT = "Pass `pad=True` for full batches with a mask, or set `drop_remainder: true`, which applies to train."


class _Arrays(Adapter):
    """JAX starts the copy to a device as it makes an array, so there is nothing left to send."""

    def convert(self, array: np.ndarray, name: str) -> Any:
        kept = array.astype(jax.dtypes.canonicalize_dtype(array.dtype), copy=False)
        if kept is not array and kept.dtype.kind in "iu" and (kept != array).any():
            hint = "Set JAX_ENABLE_X64=1, or drop the field."
            raise refusal("bad-value", f"{name} has a value that JAX's {kept.dtype} cannot hold", hint=hint)
        try:
            return self._placed(kept)
        except ValueError as error:
            hint = f"Each batch must divide evenly among the devices. {_UNEVEN_HINT}"
            raise refusal("bad-value", f"{name} does not fit the sharding: {error}", hint=hint) from None

    def _placed(self, array: np.ndarray) -> Any:
        return jax.device_put(array, self.device)


class _ShardedArrays(_Arrays):
    """For a mesh, which may span processes. A shard is here a stretch of a batch's rows that one device holds."""

    def __init__(self, sharding: NamedSharding) -> None:
        super().__init__(sharding)
        self._ranks = 1
        starts: dict[int, set[int]] = {}
        for device, (rows,) in self._for_dimensions(1).devices_indices_map((sharding.num_devices,)).items():
            starts.setdefault(device.process_index, set()).add(rows.start or 0)
        self._shards = len(set().union(*starts.values()))
        # Processes that hold the same shards, as those of one split model do, are one rank.
        parts = sorted({tuple(sorted(held)) for held in starts.values()})
        if jax.process_index() not in starts or any(len(part) * len(parts) != self._shards for part in parts):
            raise ValueError("the sharding should give this process, and every other, an equal part of each batch")
        self._rank = Rank(parts.index(tuple(sorted(starts[jax.process_index()]))), len(parts))

    def _for_dimensions(self, count: int) -> NamedSharding:
        """One sharding serves images and their labels alike."""
        return self.device.update(spec=PartitionSpec(*self.device.spec[:count]))

    def required_rank(self) -> Rank | None:
        return None if self.device.is_fully_addressable else self._rank

    def check(self, flow: Flow, *, pad: bool) -> None:
        if not flow.batch or self._shards == 1:
            return
        among, lengths = f"divide evenly among the sharding's {self._shards} devices", flow.batch_lengths
        if flow.batch_sizes[0] % self._shards:
            hint = f"Make `batch` a multiple of {self._shards}."
            raise refusal("bad-value", f"a batch of {flow.batch_sizes[0]} does not {among}", hint=hint)
        if pad or flow.batch[0]:
            return
        # An endless stream's batches are most often full. Should one not be, only a lone process can notice.
        if lengths is None and (flow.count.size is not None or self._rank.count > 1):
            raise refusal("bad-value", f"the last batch may not {among}", hint=_UNEVEN_HINT)
        if lengths is not None and len(uneven := lengths[lengths % self._shards != 0]):
            raise refusal("bad-value", f"the last batch, of {uneven[0]}, does not {among}", hint=_UNEVEN_HINT)

    def begin(self, rank: Rank) -> None:
        self._ranks = rank.count

    def _placed(self, array: np.ndarray) -> Any:
        sharding = self._for_dimensions(array.ndim)
        if sharding.is_fully_addressable:
            return jax.device_put(array, sharding)
        shape = (len(array) * self._ranks, *array.shape[1:]) if array.ndim else ()
        return jax.make_array_from_process_local_data(sharding, array, shape)


def adapter(device: Any) -> Adapter:
    if device is not None and not isinstance(device, jax.Device | jax.sharding.Sharding):
        raise ValueError(f"device should be one of jax.devices(), or a sharding; got {device!r}")
    if isinstance(device, jax.Device) and device.process_index != jax.process_index():
        raise ValueError(f"{device!r} belongs to another process: give one of jax.local_devices(), or a sharding")
    return _ShardedArrays(device) if isinstance(device, NamedSharding) else _Arrays(device)
