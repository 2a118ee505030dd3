"""Gathers the requests that wait for the model, and hands them to it together, on a thread of its own."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, TypeVar

Job = TypeVar("Job")
Result = TypeVar("Result")
# For so long the event loop stands aside for a batch. Two threads that take turns at the GIL slow each other more.
_STAND_ASIDE_SECONDS = 0.01
# Turns of the event loop: to send a batch's replies, to read the requests that have come, and to queue those.
_TURNS_BETWEEN_BATCHES = 3


class Batcher(Generic[Job, Result]):
    """A batch is whatever has come while the model was busy, so a lone request never waits for company.

    `work` takes as many of the waiting jobs as it wants, and at least one. It gives a result for each, and never
    raises.
    """

    def __init__(self, work: Callable[[Iterator[Job]], Sequence[Result]]) -> None:
        self._work, self._thread = work, ThreadPoolExecutor(1, "model")
        self._waiting = deque[tuple[Job, asyncio.Future[Result]]]()
        self._task: asyncio.Task[None] | None = None

    def submit(self, job: Job) -> asyncio.Future[Result]:
        loop = asyncio.get_running_loop()
        future = loop.create_future()
        self._waiting.append((job, future))
        if self._task is None or self._task.done():
            # It starts after the other requests that have been read in this turn of the loop.
            self._task = loop.create_task(self._answer_all())
        return future

    async def _answer_all(self) -> None:
        while self._waiting:
            futures = list[asyncio.Future[Result]]()
            batch = self._thread.submit(self._work, self._jobs(futures))
            try:
                results = batch.result(_STAND_ASIDE_SECONDS)
            except TimeoutError:
                results = await asyncio.wrap_future(batch)
            for future, result in zip(futures, results, strict=True):
                if not future.cancelled():
                    future.set_result(result)
            for _ in range(_TURNS_BETWEEN_BATCHES):
                await asyncio.sleep(0)

    def _jobs(self, futures: list[asyncio.Future[Result]]) -> Iterator[Job]:
        while self._waiting:
            job, future = self._waiting.popleft()
            futures.append(future)
            yield job
