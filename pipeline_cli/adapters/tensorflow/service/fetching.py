"""Fetches numbered blocks from the tf.data service: in order, each exactly once, and never waiting for ever."""

from __future__ import annotations

import math
import queue
import socket
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import tensorflow as tf
from tensorflow.python.eager.cancellation import CancellationManager

from pipeline_cli.core.diagnostics import PipeError, notices, refusal
from pipeline_cli.core.frameworks import Dataset, plain_message

_MOST_BYTES_WAITING = 2**29  # in blocks that came early, before the late one is asked for again
_POLL_SECONDS = 0.1  # between checks for Ctrl-C
_LEAST_PATIENCE_SECONDS = 3  # before a block is taken to be lost


def is_listening(address: str) -> bool:
    """Raises PipeError for an address that no server can have."""
    try:
        parts = urlsplit(address if "//" in address else f"//{address}")
        socket.create_connection((parts.hostname or "", parts.port or 0), timeout=1).close()
    except OSError:
        return False
    except ValueError:
        raise refusal("service-error", f"'{address}' is not a HOST:PORT that a dispatcher can have") from None
    return True


class _Job:
    """One request to the service. Its ops can block without end, so they run on a thread that can be left behind."""

    def __init__(self, build: Callable[[], Dataset], count: int) -> None:
        self.arrivals: queue.Queue[Any] = queue.Queue(4)
        # An op that fails cancels the manager too, so it cannot tell whether anyone still listens.
        self._cancellation, self._is_wanted = CancellationManager(), True
        self._thread = threading.Thread(target=self._fetch, args=(build, count), daemon=True)
        self._thread.start()

    def _fetch(self, build: Callable[[], Dataset], count: int) -> None:
        try:
            iterator = iter(build())
            # Captured by the function, the iterator would keep its job alive until the next garbage collection.
            concrete = tf.function(lambda given: given.get_next(), autograph=False).get_concrete_function(iterator)
            get_next = self._cancellation.get_cancelable_function(concrete)
            for _ in range(count):
                number, block = get_next(iterator)
                self._deliver((int(number), block.numpy().tobytes()))
        except Exception as error:
            self._deliver(error)

    def _deliver(self, arrival: Any) -> None:
        while self._is_wanted:
            try:
                return self.arrivals.put(arrival, timeout=_POLL_SECONDS)
            except queue.Full:
                continue

    def cancel(self) -> None:
        self._is_wanted = False
        self._cancellation.start_cancel()
        self._thread.join(1)


@dataclass(frozen=True)
class Service:
    """A dispatcher's address, and the most seconds to wait for a block from its workers."""

    address: str
    timeout: float

    def answers(
        self, work: Callable[[Sequence[int]], Dataset], count: int, check_interrupt: Callable[[], None]
    ) -> Iterator[bytes]:
        """`work` gives the dataset of (number, block) for some numbers. Blocks that go missing are asked for again."""
        waiting: dict[int, bytes] = {}
        wanted: set[int] = set()
        job, job_started, longest_wait = None, 0.0, 0.0
        try:
            for number in range(count):
                since, patience = time.monotonic(), max(_LEAST_PATIENCE_SECONDS, 4 * longest_wait)
                if not number:
                    self._await_dispatcher(since, check_interrupt)
                while number not in waiting:
                    check_interrupt()
                    if time.monotonic() - since > self.timeout:
                        raise self._stalled(number, count, bool(number or waiting))
                    if job is None:
                        wanted, job_started = set(range(number, count)) - waiting.keys(), time.monotonic()
                        job = _Job(self._distributing(work, sorted(wanted)), len(wanted))
                    is_over = not self._receive(job, wanted, waiting)
                    # Later blocks keep coming when the worker that had this one is gone.
                    limit = min(self.timeout / 2, patience if number else math.inf)
                    now = time.monotonic()
                    is_overdue = bool(number or waiting) and now - max(since, job_started) > limit
                    is_full = now - job_started > 1 and sum(map(len, waiting.values())) > _MOST_BYTES_WAITING
                    if number not in waiting and (is_over or is_overdue or is_full):
                        notices.warning("Block %d of %d has not come from the service; asking again", number + 1, count)
                        job.cancel()
                        job, patience = None, math.inf
                longest_wait = max(longest_wait, time.monotonic() - since)
                yield waiting.pop(number)
        finally:
            if job:
                job.cancel()

    def _distributing(self, work: Callable[[Sequence[int]], Dataset], numbers: list[int]) -> Callable[[], Dataset]:
        service = tf.data.experimental.service
        return lambda: work(numbers).apply(
            service.distribute(service.ShardingPolicy.DYNAMIC, self.address, compression=None)
        )

    def _receive(self, job: _Job, wanted: set[int], waiting: dict[int, bytes]) -> bool:
        """Takes in at most one block. False if the job has ended."""
        try:
            arrival = job.arrivals.get(timeout=_POLL_SECONDS)
        except queue.Empty:
            return True
        if isinstance(arrival, tf.errors.OutOfRangeError):
            return False
        if isinstance(arrival, tf.errors.OpError):
            raise refusal("service-error", f"the service at {self.address} failed: {plain_message(arrival)}")
        if isinstance(arrival, Exception):
            raise arrival
        number, block = arrival
        if number not in wanted:
            raise refusal("service-error", f"the service at {self.address} sent block {number + 1} twice")
        wanted.remove(number)
        waiting[number] = block
        return True

    def _await_dispatcher(self, since: float, check_interrupt: Callable[[], None]) -> None:
        while not is_listening(self.address):
            check_interrupt()
            if time.monotonic() - since > self.timeout:
                raise self._stalled(0, 0, False)
            time.sleep(_POLL_SECONDS)

    def _stalled(self, number: int, count: int, had_any: bool) -> PipeError:
        waited = f"within {self.timeout:g} s (service_timeout)"
        if not is_listening(self.address):
            message, hint = f"no dispatcher answered at {self.address} {waited}", "Start `pipe service dispatcher`."
        elif had_any:
            message = f"block {number + 1:,} of {count:,} did not come {waited}: a worker has died or is too slow"
            hint = "Start a worker, then go on with `--resume`."
        else:
            message, hint = f"no worker of {self.address} sent any data {waited}", "Start `pipe service worker`."
        return refusal("service-timeout", message, hint=hint)
