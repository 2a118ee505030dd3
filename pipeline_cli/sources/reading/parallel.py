"""Parses a file's blocks on several threads."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from pipeline_cli.core.diagnostics import PipeError
from pipeline_cli.core.threads import thread_count
from pipeline_cli.io.locations.failures import FILE_ERRORS

_MOST_THREADS = 8
Block = TypeVar("Block")
Parsed = TypeVar("Parsed")


def in_threads(read: Callable[[Block], Parsed], blocks: Iterable[Block]) -> Iterator[Parsed]:
    """In order. A failure to get a block comes after the blocks before it."""
    waiting: deque[Future[Parsed]] = deque()
    remaining = iter(blocks)
    count = min(thread_count(), _MOST_THREADS)
    with ThreadPoolExecutor(count) as threads:
        while True:
            try:
                waiting.append(threads.submit(read, next(remaining)))
            except StopIteration:
                break
            except (PipeError, *FILE_ERRORS) as error:
                waiting.append(Future())
                waiting[-1].set_exception(error)
                break
            if len(waiting) > count:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
