"""Copies a loader's batches to a device while the ones before them are in use."""

from __future__ import annotations

import importlib
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")
_BATCHES_AHEAD = 2


def map_arrays(function: Callable[[Any, str], Any], value: Any, name: str = "the target") -> Any:
    """Through tuples and dicts. The function is also given each array's name, for its messages."""
    if isinstance(value, tuple):
        return tuple(map_arrays(function, item) for item in value)
    if isinstance(value, dict):
        return {name: map_arrays(function, item, f"'{name}'") for name, item in value.items()}
    return function(value, name)


class Transfer:
    """JAX starts the copy as it makes an array, so for it there is nothing to do but make them early."""

    def ahead(self, results: Iterator[tuple[T, Any]]) -> Iterator[tuple[T, Any]]:
        def send_next() -> tuple[T, Any] | None:
            found = next(results, None)
            if found is None:
                return None
            place, batch = found
            return place, self._send(batch)

        thread = ThreadPoolExecutor(1)
        try:
            sent = deque(thread.submit(send_next) for _ in range(_BATCHES_AHEAD))
            while found := sent.popleft().result():
                sent.append(thread.submit(send_next))
                place, batch = found
                yield place, self._receive(batch)
        finally:
            thread.shutdown(wait=False, cancel_futures=True)

    def _send(self, batch: Any) -> Any:
        return batch

    def _receive(self, sent: Any) -> Any:
        return sent


class _TorchTransfer(Transfer):
    def __init__(self, torch: Any, device: Any) -> None:
        self._torch, self._device = torch, device

    def _each_tensor(self, function: Callable[[Any], Any], batch: Any) -> Any:
        return map_arrays(lambda value, _: function(value) if self._torch.is_tensor(value) else value, batch)

    def _send(self, batch: Any) -> Any:
        return self._each_tensor(lambda tensor: tensor.to(self._device), batch)


class _CudaTransfer(_TorchTransfer):
    """Only a copy from pinned memory, on a stream of its own, can run beside the model's kernels."""

    def __init__(self, torch: Any, device: Any) -> None:
        super().__init__(torch, device)
        self._stream = torch.cuda.Stream(self._device)

    def _send(self, batch: Any) -> Any:
        with self._torch.cuda.stream(self._stream):
            copies = self._each_tensor(lambda tensor: tensor.pin_memory().to(self._device, non_blocking=True), batch)
            return copies, self._stream.record_event()

    def _receive(self, sent: Any) -> Any:
        (copies, done), stream = sent, self._torch.cuda.current_stream(self._device)
        stream.wait_event(done)
        # Or their memory could be given to the next copy while the model still reads it.
        self._each_tensor(lambda tensor: tensor.record_stream(stream), copies)
        return copies


def transfer_to(framework: str, device: Any) -> Transfer:
    if framework == "numpy":
        raise ValueError("a device needs the framework 'torch' or 'jax'")
    module = importlib.import_module(framework)
    if framework == "jax":
        if not isinstance(device, module.Device | module.sharding.Sharding):
            raise ValueError(f"device should be one of jax.devices(), or a sharding; got {device!r}")
        return Transfer()
    try:
        # This also names the caller's current GPU, which is not that of the thread that copies.
        device = module.empty(0, device=device).device
    except (RuntimeError, AssertionError) as error:
        raise ValueError(f"PyTorch cannot use the device {device!r}: {str(error).splitlines()[0]}") from None
    return (_CudaTransfer if device.type == "cuda" else _TorchTransfer)(module, device)
