"""Tells other threads of Ctrl-C. Python raises it only once the main thread is back from the op that it waits in."""

from __future__ import annotations

import contextlib
import functools
import signal
import socket
import time
from collections.abc import Callable
from typing import Any

from tensorflow.python.data.ops import dataset_ops, iterator_ops

from pipeline_cli.core.diagnostics import refusal
from pipeline_cli.core.frameworks import Dataset

# A wait that ends by itself within this time spares its iterator.
_GRACE_SECONDS = 0.2
_interrupts = 0


@functools.cache
def _sockets() -> tuple[socket.socket, socket.socket]:
    """Python writes each signal's number to the second, at once, and any thread can read it from the first."""
    reader, writer = socket.socketpair()
    reader.setblocking(False)
    writer.setblocking(False)
    return reader, writer


class Interruptible(dataset_ops.UnaryUnchangedStructureDataset):
    """The same dataset, whose iterators raise KeyboardInterrupt on Ctrl-C."""

    def __init__(self, dataset: Dataset) -> None:
        _listen()
        super().__init__(dataset, dataset._variant_tensor)

    def __iter__(self) -> Any:
        return _Iterator(self)


class _Iterator(iterator_ops.OwnedIterator):
    def __next__(self) -> Any:
        try:
            return super().__next__()
        except RuntimeError as error:
            # This is what TensorFlow makes of a Ctrl-C that is due when an op fails.
            if "KeyboardInterrupt" in str(error):
                raise KeyboardInterrupt from None
            raise


def _listen() -> None:
    """Does nothing off the main thread, or where the program already listens for signals in this way."""
    with contextlib.suppress(ValueError):
        own = _sockets()[1].fileno()
        previous = signal.set_wakeup_fd(own, warn_on_full_buffer=False)
        if previous not in (-1, own):
            signal.set_wakeup_fd(previous)


def _interrupts_so_far() -> int:
    global _interrupts
    with contextlib.suppress(BlockingIOError):
        _interrupts += _sockets()[0].recv(4096).count(signal.SIGINT)
    return _interrupts


def checker() -> Callable[[], None]:
    """A function that raises PipeError if Ctrl-C has come since now, unless the program handles that itself."""
    before = _interrupts_so_far()
    first_noticed: float | None = None

    def check() -> None:
        nonlocal first_noticed
        if _interrupts_so_far() > before and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            first_noticed = first_noticed or time.monotonic()
            if time.monotonic() - first_noticed >= _GRACE_SECONDS:
                raise refusal("interrupted", "Ctrl-C has ended this iterator")

    return check
