"""Parses a file's blocks on several threads."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from pipeline_cli.diagnostics import PipeError
from pipeline_cli.locations.failures import FILE_ERRORS

_THREADS = min(os.cpu_count() or 1, 8)
Block = TypeVar("Block")
Parsed = TypeVar("Parsed")


def in_threads(read: Callable[[Block], Parsed], blocks: Iterable[Block]) -> Iterator[Parsed]:
    """In order. A failure to get a block comes after the blocks before it."""
    waiting: deque[Future[Parsed]] = deque()
    remaining = iter(blocks)
    with ThreadPoolExecutor(_THREADS) as threads:
        while True:
            try:
                waiting.append(threads.submit(read, next(remaining)))
            except StopIteration:
                break
            except (PipeError, *FILE_ERRORS) as error:
                waiting.append(Future())
                waiting[-1].set_exception(error)
                break
            if len(waiting) > _THREADS:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
