"""A pool of threads for one iteration over a split.

A ThreadPoolExecutor would keep its threads for as long as a forgotten iterator lives, finish their work before
Python may exit, and fail when the garbage collector closes it from one of its own threads.
"""

from __future__ import annotations

import atexit
import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable

from pipeline_cli.core.diagnostics import refusal

_IDLE_SECONDS = 0.5  # after which a thread ends, so that a forgotten iterator keeps none
_POLL_SECONDS = 0.1  # between a waiter's checks for Ctrl-C
_CLOSING_SECONDS = 0.25  # the longest that closing waits for work to stop


class Stopped(Exception):
    """The iteration that this work was for has ended."""


class Latch:
    """A flag that is set once, for one waiter. Ctrl-C in an Event's wait can become a RuntimeError about a lock."""

    def __init__(self) -> None:
        self._is_set, self._lock = False, threading.Lock()
        self._lock.acquire()

    def set(self) -> None:
        self._is_set = True
        self._lock.release()

    def is_set(self) -> bool:
        return self._is_set

    def wait(self, seconds: float) -> bool:
        return self._is_set or self._lock.acquire(timeout=seconds)


def thread_count() -> int:
    if text := os.environ.get("PIPE_THREADS"):
        if not (text.isdecimal() and int(text)):
            raise refusal("invalid-value", f"PIPE_THREADS is '{text}', which is not a count of 1 or more")
        return int(text)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Threads:
    """A pool whose threads start when there is work, and end when they have been idle for a while."""

    def __init__(self, count: int, check_interrupt: Callable[[], None] = lambda: None) -> None:
        """With a count of 0, tasks run on the caller's thread. A wait calls `check_interrupt`, which may raise."""
        self.count, self.is_closed, self._check_interrupt, self._process = count, False, check_interrupt, os.getpid()
        self._tasks: deque[Callable[[], None]] = deque()
        self._changed, self._idle = threading.Condition(), 0
        self._working: set[threading.Thread] = set()
        _ALL_POOLS.add(self)

    def submit(self, task: Callable[[], None]) -> None:
        """The task must not raise."""
        if not self.count:
            return task()
        with self._changed:
            self._tasks.append(task)
            self._changed.notify()
            if len(self._tasks) > self._idle and len(self._working) < self.count:
                thread = threading.Thread(target=lambda: self._work(thread), name="pipe", daemon=True)
                self._working.add(thread)
                thread.start()

    def _work(self, thread: threading.Thread) -> None:
        while True:
            with self._changed:
                self._idle += 1
                self._changed.wait_for(lambda: self._tasks or self.is_closed, _IDLE_SECONDS)
                self._idle -= 1
                if self.is_closed or not self._tasks:
                    return self._working.discard(thread)
                task = self._tasks.popleft()
            task()
            del task

    def check_interrupt(self) -> None:
        if self.is_closed:
            raise Stopped
        if os.getpid() != self._process:
            raise RuntimeError("an iterator does not survive a fork: start a new one in this process")
        self._check_interrupt()

    def wait(self, latch: Latch) -> None:
        while not latch.wait(_POLL_SECONDS):
            self.check_interrupt()

    def close(self) -> None:
        """Waits briefly: work stops between records, but one call of a user's function may take any time."""
        with self._changed:
            self.is_closed = True
            self._tasks.clear()
            self._changed.notify_all()
            others = [thread for thread in self._working if thread.ident != threading.get_ident()]
        deadline = time.monotonic() + _CLOSING_SECONDS
        # `join` would register a thread of TensorFlow's with Python for good.
        while any(thread.is_alive() for thread in others) and time.monotonic() < deadline:
            time.sleep(1e-4)


_ALL_POOLS: weakref.WeakSet[Threads] = weakref.WeakSet()


@atexit.register
def _close_all() -> None:
    # A thread that returns from C++ while Python shuts down aborts the process.
    for threads in list(_ALL_POOLS):
        if not threads.is_closed:
            threads.close()
