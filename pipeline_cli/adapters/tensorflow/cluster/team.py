"""The machines of a run, which exchange values and stop together.

TensorFlow's collectives would wait for a lost machine without end, or fail without its name.
"""

from __future__ import annotations

import contextlib
import queue
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from pipeline_cli.adapters.tensorflow.cluster.connections import Connection, connect
from pipeline_cli.adapters.tensorflow.cluster.layout import Layout
from pipeline_cli.adapters.tensorflow.cluster.trust import require_trusted_network
from pipeline_cli.core.diagnostics import Diagnostic, PipeError

_HEARTBEAT_SECONDS = 0.25  # well below any `cluster_timeout`
_NEWS_SECONDS = 2  # for word of a failure to reach the others
_HINT = "Once that is mended, start all machines again with --resume."
# Ends the process with an error. The main thread may be inside a collective, where nothing can be raised.
Stop = Callable[[PipeError], None]


class Team:
    """This machine's lines to the others. It sends heartbeats on them, and calls `stop` when a machine is lost."""

    def __init__(self, layout: Layout, connections: dict[int, Connection], timeout: float, stop: Stop) -> None:
        self.layout, self._connections, self._timeout, self._stop = layout, connections, timeout, stop
        self._inboxes = {rank: queue.Queue[Any]() for rank in connections}
        self._last_heard = dict.fromkeys(connections, time.monotonic())
        # Whoever takes this says how the run ended.
        self._ending, self._has_ended = threading.Lock(), threading.Event()
        for rank in connections:
            for work in (self._listen, self._send_heartbeats):
                threading.Thread(target=work, args=(rank,), daemon=True).start()

    @property
    def is_chief(self) -> bool:
        return self.layout.rank == 0

    def gather(self, value: Any) -> list[Any]:
        """For the chief every machine's value, in order, and for the others nothing."""
        if self.is_chief:
            return [value, *(self._inboxes[rank].get() for rank in sorted(self._connections))]
        self._connections[0].send(value=value)
        return []

    def from_chief(self, value: Any = None) -> Any:
        if not self.is_chief:
            return self._inboxes[0].get()
        for connection in self._connections.values():
            connection.send(value=value)
        return value

    def barrier(self) -> None:
        """Waits until every machine has come this far."""
        self.gather(None)
        self.from_chief()

    def _send_heartbeats(self, rank: int) -> None:
        while not self._has_ended.wait(_HEARTBEAT_SECONDS):
            self._connections[rank].send()

    def _listen(self, rank: int) -> None:
        name = self.layout.name(rank)
        try:
            while True:
                message = self._connections[rank].receive()
                if "stopped" in message or "done" in message:
                    break
                self._last_heard[rank] = time.monotonic()
                if "value" in message:
                    self._inboxes[rank].put(message["value"])
        except TimeoutError:
            message = {"stopped": f"{name} has been silent for {self._timeout:g} s"}
        except OSError:
            message = {"stopped": f"{name} is gone: its process ended, or its connection broke"}
        if "stopped" in message and self._end(stopped=message["stopped"]):
            self._stop(PipeError(Diagnostic("cluster-error", str(message["stopped"]), hint=_HINT)))

    def _end(self, **news: Any) -> bool:
        """Tells the others, unless the run has already ended. Returns whether it had not."""
        if not self._ending.acquire(blocking=False):
            return False
        self._has_ended.set()
        # A connection to a machine that hangs may be full, and must not hold up the news to the rest.
        senders = [
            threading.Thread(target=connection.send, kwargs=news, daemon=True)
            for connection in self._connections.values()
        ]
        for sender in senders:
            sender.start()
        for sender in senders:
            sender.join(_NEWS_SECONDS)
        return True

    def finish(self) -> None:
        """A machine that leaves after saying that it is done is no loss."""
        self.barrier()
        self._end(done=True)

    def fail(self, error: BaseException) -> None:
        """Returns only if the fault is this machine's own."""
        is_explained = isinstance(error, PipeError) and error.diagnostics[0].code != "runtime-error"
        if isinstance(error, Exception) and not is_explained:
            # A collective may be the first to notice a lost machine, and the connection will soon give its name.
            self._has_ended.wait(_NEWS_SECONDS)
            if time.monotonic() - min(self._last_heard.values()) > _NEWS_SECONDS:
                self._has_ended.wait(self._timeout)
        cause = str(error) if isinstance(error, PipeError | OSError) else type(error).__name__
        cause = "Ctrl-C" if isinstance(error, KeyboardInterrupt) else cause
        if not self._end(stopped=f"{self.layout.name(self.layout.rank)} stopped: {cause}"):
            # Another thread is ending the process.
            time.sleep(_NEWS_SECONDS * (len(self._connections) + 1))


@contextlib.contextmanager
def joined(layout: Layout, timeout: float, stop: Stop) -> Iterator[Team]:
    """It ends well on all machines, or on none."""
    require_trusted_network("`strategy: multi_worker`")
    team = Team(layout, connect(layout, timeout), timeout, stop)
    try:
        yield team
        team.finish()
    except BaseException as error:
        team.fail(error)
        raise
