"""Requests in flight. Whoever needs a result that no thread has begun computes it, so tasks may wait for tasks."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Generic, TypeVar

from pipeline_cli.core.threads import Threads

IN_FLIGHT = 64
Item = TypeVar("Item")
Result = TypeVar("Result")


@functools.cache
def _threads(process: int) -> Threads:
    """The process's id is only the cache's key, since threads do not survive a fork."""
    return Threads(IN_FLIGHT)


class Task(Generic[Result]):
    """Work that is done once, by a background thread or by the first caller of `result`."""

    def __init__(self, work: Callable[[], Result]) -> None:
        self._work, self._lock = work, threading.Lock()
        # Empty until the work is done, since None may be a result.
        self._results: list[Result] = []
        self._failure: Exception | None = None

    def start(self) -> Task[Result]:
        _threads(os.getpid()).submit(self._run_quietly)
        return self

    def cancel(self) -> None:
        self._failure = self._failure or RuntimeError("this task was cancelled")

    def result(self) -> Result:
        with self._lock:
            if not (self._results or self._failure):
                try:
                    self._results.append(self._work())
                except Exception as error:
                    self._failure = error
        if not self._results and self._failure:
            raise self._failure
        return self._results[0]

    def _run_quietly(self) -> None:
        with contextlib.suppress(Exception):
            self.result()


def in_parallel(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """The results in order."""
    pending: deque[Task[Result]] = deque()
    try:
        for item in items:
            pending.append(Task(functools.partial(work, item)).start())
            if len(pending) > IN_FLIGHT:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for task in pending:
            task.cancel()
