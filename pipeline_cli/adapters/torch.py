"""Gives a loader's batches to PyTorch."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from pipeline_cli.engine.loader.adapter import Adapter, map_arrays


class _Tensors(Adapter):
    def convert(self, array: np.ndarray, name: str) -> Any:
        return torch.from_numpy(array)

    def send(self, batch: Any) -> Any:
        return _each_tensor(lambda tensor: tensor.to(self.device), batch)


class _CudaTensors(_Tensors):
    """Only a copy from pinned memory, on a stream of its own, can run beside the model's kernels."""

    def __init__(self, device: Any) -> None:
        super().__init__(device)
        self._stream = torch.cuda.Stream(device)

    def send(self, batch: Any) -> Any:
        with torch.cuda.stream(self._stream):
            copies = _each_tensor(lambda tensor: tensor.pin_memory().to(self.device, non_blocking=True), batch)
            return copies, self._stream.record_event()

    def receive(self, sent: Any) -> Any:
        (copies, done), stream = sent, torch.cuda.current_stream(self.device)
        stream.wait_event(done)
        # Or their memory could be given to the next copy while the model still reads it.
        _each_tensor(lambda tensor: tensor.record_stream(stream), copies)
        return copies


def _each_tensor(function: Callable[[Any], Any], batch: Any) -> Any:
    return map_arrays(lambda value, _: function(value) if torch.is_tensor(value) else value, batch)


def adapter(device: Any) -> Adapter:
    if device is None:
        return _Tensors()
    try:
        # This also names the caller's current GPU, which is not that of the thread that copies.
        device = torch.empty(0, device=device).device
    except (RuntimeError, AssertionError) as error:
        raise ValueError(f"PyTorch cannot use the device {device!r}: {str(error).splitlines()[0]}") from None
    return _CudaTensors(device) if device.type == "cuda" else _Tensors(device)
