"""Work in the background, whose progress a page can show while it waits."""

from __future__ import annotations

import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, Generic, Protocol, TypeVar

from pipeline_cli.core.diagnostics import PipeError, notices, refusal
from pipeline_cli.core.threads import Stopped
from pipeline_cli.core.wording import error_text
from pipeline_cli.steps.computed.user_code import USER_FAILURES, describe_failure

Result = TypeVar("Result")

_UNWATCHED_SECONDS = 5.0  # after which a page that no browser asks for is given up
_RELAY_SECONDS = 0.1  # between a waiting job's looks at the progress of the one that it waits for
_PAGES_KEPT = 6  # enough for Back, and few enough that their pictures take little memory


class Progress(Protocol):
    def __call__(self, doing: str, done: int = 0, total: int = 0) -> None:
        """Says how far the work is. Raises Stopped once nobody wants its result."""


class Job(Generic[Result]):
    """One function on a thread of its own. It ends with a `result` or an `error`, unless it `is_stopped`."""

    def __init__(self, work: Callable[[Progress], Result], *, needs_watching: bool = False) -> None:
        self.result: Result | None = None
        self.error: PipeError | None = None
        self.state, self.is_stopped = ("Working", 0, 0), False
        self._ended, self._needs_watching, self._watched = threading.Event(), needs_watching, time.monotonic()
        threading.Thread(target=self._run, args=[work], name="pipe view", daemon=True).start()

    def _run(self, work: Callable[[Progress], Result]) -> None:
        try:
            self.result = work(self._report)
        except Stopped:
            self.is_stopped = True
        except PipeError as error:
            self.error = PipeError(*error.diagnostics)
        except OSError as error:
            self.error = refusal("io-error", error_text(error), error.filename)
        except USER_FAILURES as error:
            notices.debug("The viewer's work failed", exc_info=True)
            self.error = refusal("function-error", describe_failure(error))
        self._ended.set()

    def _report(self, doing: str, done: int = 0, total: int = 0) -> None:
        if self.is_stopped or (self._needs_watching and time.monotonic() - self._watched > _UNWATCHED_SECONDS):
            raise Stopped
        self.state = doing, done, total

    def wait(self, seconds: float = 0) -> bool:
        """Whether it has ended."""
        self._watched = time.monotonic()
        return self._ended.wait(seconds)

    def outcome(self, progress: Progress) -> Result:
        """For another job, which waits for this one and shows its progress meanwhile. Raises PipeError."""
        while not self.wait(_RELAY_SECONDS):
            progress(*self.state)
        if self.is_stopped:
            raise Stopped
        if self.error:
            raise PipeError(*self.error.diagnostics)
        return self.result  # type: ignore[return-value]


class Jobs:
    """All the work on one version of a spec."""

    def __init__(self) -> None:
        self._lasting: dict[Hashable, Job[Any]] = {}
        self._pages: OrderedDict[Hashable, Job[Any]] = OrderedDict()
        self._lock = threading.Lock()

    def once(self, key: Hashable, work: Callable[[Progress], Result]) -> Job[Result]:
        """The first call starts it. It goes on whichever page is open, and its result is kept."""
        with self._lock:
            if key not in self._lasting:
                self._lasting[key] = Job(work)
            return self._lasting[key]

    def found(self, key: Hashable) -> Any:
        """The result of such a job, if it has one by now."""
        job = self._lasting.get(key)
        return job and job.result

    def page(self, key: Hashable, work: Callable[[Progress], Result]) -> Job[Result]:
        """Work that goes on only while it is asked for, and of which only the latest results are kept."""
        with self._lock:
            if key not in self._pages or self._pages[key].is_stopped:
                self._pages[key] = Job(work, needs_watching=True)
            self._pages.move_to_end(key)
            if len(self._pages) > _PAGES_KEPT:
                self._pages.popitem(last=False)[1].is_stopped = True
            return self._pages[key]

    def stop(self) -> None:
        with self._lock:
            for job in (*self._lasting.values(), *self._pages.values()):
                job.is_stopped = True
