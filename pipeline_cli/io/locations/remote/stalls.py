"""Servers that go silent: how long they are waited for, and the notice that says so meanwhile."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
import time
from collections.abc import Iterator

from pipeline_cli.core.diagnostics import notices

# With nothing from any server for this long, the user is told what is awaited.
NOTICE_SECONDS = 5.0
# A request is given up once its server has sent nothing for this long. A slow but steady download has no limit.
SILENCE_SECONDS = 20.0
# The same for the first, direct try at a file, which is only a short cut.
DIRECT_SILENCE_SECONDS = 7.0
# A new connection often helps once, and each further one only adds to the wait.
STALLED_ATTEMPTS = 2
_SECONDS_BETWEEN_NOTICES = 20.0
STALLED = "the download stalled: the server has stopped sending"


class Stalled(Exception):
    """A request's server went silent. The drivers would retry their own errors for that, for minutes."""


class Watch:
    """The requests that are under way, and a thread that lives while there are any."""

    def __init__(self) -> None:
        self.last_progress = 0.0
        self._addresses: dict[object, str] = {}
        self._lock, self._is_running = threading.Lock(), False

    def add(self, request: object, address: str) -> None:
        with self._lock:
            if not self._addresses:
                self.last_progress = time.monotonic()
            self._addresses[request] = address
            if not self._is_running:
                self._is_running = True
                threading.Thread(target=self._run, name="pipe-stalls", daemon=True).start()

    def remove(self, request: object) -> None:
        with self._lock:
            del self._addresses[request]

    def _run(self) -> None:
        next_notice = 0.0
        while True:
            time.sleep(NOTICE_SECONDS / 10)
            with self._lock:
                oldest = next(iter(self._addresses.values()), None)
                if oldest is None:
                    self._is_running = False
                    return
            now = time.monotonic()
            if now - self.last_progress >= NOTICE_SECONDS and now >= next_notice:
                notices.warning("Still waiting for %s: the server is slow, or has stalled.", oldest)
                next_notice = now + _SECONDS_BETWEEN_NOTICES


@functools.cache
def watch_of(process: int) -> Watch:
    """The process's id is only the cache's key, since threads and locks do not survive a fork."""
    return Watch()


def note_progress() -> None:
    watch_of(os.getpid()).last_progress = time.monotonic()


@contextlib.contextmanager
def awaiting(address: str) -> Iterator[None]:
    """Surrounds a request. If no request makes progress for some seconds, a notice names the oldest."""
    watch, request = watch_of(os.getpid()), object()
    watch.add(request, address)
    try:
        yield
        note_progress()
    finally:
        watch.remove(request)
