"""Gathers the requests that wait for the model, and hands them to it together, on a thread of its own."""

from __future__ import annotations

import asyncio
import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Generic, TypeVar

Job = TypeVar("Job")
Result = TypeVar("Result")


class Batcher(Generic[Job, Result]):
    """A batch is whatever has come while the model was busy, so a lone request never waits for company.

    `work` takes as many of the waiting jobs as it wants, and at least one. It gives a result for each, and never
    raises.
    """

    def __init__(self, work: Callable[[Iterator[Job]], Sequence[Result]]) -> None:
        self._work = work
        self._waiting = queue.SimpleQueue[tuple[Job, asyncio.Future[Result]]]()
        threading.Thread(target=self._answer_for_ever, name="model", daemon=True).start()

    def submit(self, job: Job) -> asyncio.Future[Result]:
        future = asyncio.get_running_loop().create_future()
        self._waiting.put((job, future))
        return future

    def _answer_for_ever(self) -> None:
        while True:
            futures = list[asyncio.Future[Result]]()
            results = self._work(self._jobs(futures))
            futures[0].get_loop().call_soon_threadsafe(_deliver, futures, results)

    def _jobs(self, futures: list[asyncio.Future[Result]]) -> Iterator[Job]:
        """Waits only for the first."""
        while not (futures and self._waiting.empty()):
            job, future = self._waiting.get()
            futures.append(future)
            yield job


def _deliver(futures: Sequence[asyncio.Future[Result]], results: Sequence[Result]) -> None:
    for future, result in zip(futures, results, strict=True):
        if not future.cancelled():
            future.set_result(result)
