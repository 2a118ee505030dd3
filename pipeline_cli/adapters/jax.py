"""Gives a loader's batches to JAX."""

from __future__ import annotations

from typing import Any

import jax
import numpy as np

from pipeline_cli.core.diagnostics import refusal
from pipeline_cli.engine.loader.adapter import Adapter


class _Arrays(Adapter):
    """JAX starts the copy to a device as it makes an array, so there is nothing left to send."""

    def convert(self, array: np.ndarray, name: str) -> Any:
        kept = jax.dtypes.canonicalize_dtype(array.dtype)
        if kept != array.dtype and kept.kind in "iu" and (array.astype(kept) != array).any():
            hint = "Set JAX_ENABLE_X64=1, or drop the field."
            raise refusal("bad-value", f"{name} has a value that JAX's {kept} cannot hold", hint=hint)
        try:
            return jax.numpy.asarray(array, device=self.device)
        except ValueError as error:
            hint = "Each batch must divide evenly among the devices; `drop_remainder: true` drops a short last one."
            raise refusal("bad-value", f"{name} does not fit the sharding: {error}", hint=hint) from None


def adapter(device: Any) -> Adapter:
    if device is not None and not isinstance(device, jax.Device | jax.sharding.Sharding):
        raise ValueError(f"device should be one of jax.devices(), or a sharding; got {device!r}")
    return _Arrays(device)
