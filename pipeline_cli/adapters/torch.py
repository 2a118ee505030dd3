"""Gives a loader's batches to PyTorch."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from pipeline_cli.engine.loader.adapter import Adapter, map_arrays
from pipeline_cli.engine.loader.ranks import Rank


class _Tensors(Adapter):
    def convert(self, array: np.ndarray, name: str) -> Any:
        return torch.from_numpy(array)

    def send(self, batch: Any) -> Any:
        return _each_tensor(lambda tensor: tensor.to(self.device), batch)


class _CudaTensors(_Tensors):
    """Only a copy from pinned memory, on a stream of its own, can run beside the model's kernels."""

    _stream: Any = None

    def begin(self, rank: Rank) -> None:
        # A plain "cuda" is the caller's current GPU, which a trainer may choose only after the loader is made.
        index = torch.cuda.current_device() if self.device.index is None else self.device.index
        if self._stream is None or self._stream.device.index != index:
            self._stream = torch.cuda.Stream(index)

    def send(self, batch: Any) -> Any:
        gpu = self._stream.device
        # A new thread is on GPU 0, where pinning memory, or leaving the stream, would open a context.
        torch.cuda.set_device(gpu)
        with torch.cuda.stream(self._stream):
            copies = _each_tensor(lambda tensor: tensor.pin_memory().to(gpu, non_blocking=True), batch)
            return copies, self._stream.record_event()

    def receive(self, sent: Any) -> Any:
        (copies, done), stream = sent, torch.cuda.current_stream(self._stream.device)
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
        chosen = torch.device(device)
        # To try a GPU that is there would open a context on it.
        if chosen.type != "cuda" or (chosen.index or 0) >= torch.cuda.device_count():
            torch.empty(0, device=chosen)
    except (RuntimeError, AssertionError) as error:
        raise ValueError(f"PyTorch cannot use the device {device!r}: {str(error).splitlines()[0]}") from None
    return _CudaTensors(chosen) if chosen.type == "cuda" else _Tensors(chosen)
