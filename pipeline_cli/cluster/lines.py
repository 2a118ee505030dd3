"""Connections from each machine to the chief, which carry lines of JSON.

They are made on the chief's own port before TensorFlow's server takes that, so a cluster needs no other.
"""

from __future__ import annotations

import contextlib
import json
import socket
import threading
import time
from typing import Any

from pipeline_cli.cluster.layout import Layout
from pipeline_cli.diagnostics import listing, notices, refusal

_GREETING_SECONDS, _RETRY_SECONDS, _PATIENCE_SECONDS = 2, 0.2, 5
_LONGEST_GREETING, _LONGEST_MESSAGE = 2**20, 2**30
_HINT = "Start the same command on every machine. `runtime.cluster_timeout` allows more time."


class Line:
    def __init__(self, connection: socket.socket) -> None:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.connection, self._reader, self._sending = connection, connection.makefile("rb"), threading.Lock()

    def send(self, **message: Any) -> None:
        """A line that is broken shows so to its reader."""
        with self._sending, contextlib.suppress(OSError):
            self.connection.sendall(json.dumps(message).encode() + b"\n")

    def receive(self, most: int = _LONGEST_MESSAGE) -> dict[str, Any]:
        """Raises OSError, as a TimeoutError where the other end is silent."""
        with contextlib.suppress(ValueError):
            if isinstance(message := json.loads(self._reader.readline(most)), dict):
                return message
        raise ConnectionError("the connection ended")

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self.connection.shutdown(socket.SHUT_RDWR)
        self.connection.close()


def connect(layout: Layout, timeout: float) -> dict[int, Line]:
    """By the rank at its other end, once all machines have come. Raises PipeError."""
    with _listening(layout) as listener:
        lines = {0: _call_chief(layout, timeout)} if layout.rank else _await_workers(layout, listener, timeout)
    for line in lines.values():
        line.connection.settimeout(timeout)
        # Only now is the port free for TensorFlow.
        if not layout.rank:
            line.send(welcome=True)
    return lines


def _listening(layout: Layout) -> socket.socket:
    """A worker's is only to find that its port is free: gRPC would share one that is taken."""
    port, is_dual = layout.endpoint(layout.rank)[1], socket.has_dualstack_ipv6()
    try:
        return socket.create_server(
            ("", port), family=socket.AF_INET6 if is_dual else socket.AF_INET, dualstack_ipv6=is_dual
        )
    except OSError as error:
        raise refusal(
            "cluster-error", f"{layout.name(layout.rank)} cannot listen on its port: {error.strerror}"
        ) from None


def _await_workers(layout: Layout, listener: socket.socket, timeout: float) -> dict[int, Line]:
    lines, start, has_said = dict[int, Line](), time.monotonic(), False
    listener.settimeout(_RETRY_SECONDS)
    while absent := [layout.name(rank) for rank in range(1, len(layout.addresses)) if rank not in lines]:
        if (waited := time.monotonic() - start) > timeout:
            _turn_away(lines, f"{listing(absent)} did not come within {timeout:g} s")
        if waited > _PATIENCE_SECONDS and not has_said:
            notices.info("Waiting for %s", listing(absent))
            has_said = True
        # Whatever else knocks, such as a health check, is passed over.
        with contextlib.suppress(OSError, KeyError):
            line = Line(listener.accept()[0])
            line.connection.settimeout(_GREETING_SECONDS)
            greeting = line.receive(_LONGEST_GREETING)
            addresses, rank = greeting["addresses"], greeting["rank"]
            if addresses != list(layout.addresses):
                _turn_away({**lines, 0: line}, f"{greeting['name']} has another list of machines than the chief")
            lines[rank] = line
    return lines


def _turn_away(lines: dict[int, Line], cause: str) -> None:
    for line in lines.values():
        line.send(refused=cause)
    raise refusal("cluster-error", cause, hint=_HINT)


def _call_chief(layout: Layout, timeout: float) -> Line:
    deadline, cause = time.monotonic() + timeout, "it is silent"
    while (left := deadline - time.monotonic()) > 0:
        try:
            line = Line(socket.create_connection(layout.endpoint(0), min(left, _PATIENCE_SECONDS)))
            line.send(addresses=layout.addresses, rank=layout.rank, name=layout.name(layout.rank))
            # The chief's own wait began before this, so it ends first.
            line.connection.settimeout(timeout + _PATIENCE_SECONDS)
            answer = line.receive(_LONGEST_GREETING)
        except OSError as error:
            cause = error.strerror or str(error)
            time.sleep(_RETRY_SECONDS)
            continue
        if "welcome" not in answer:
            raise refusal("cluster-error", str(answer.get("refused")), hint=_HINT)
        return line
    raise refusal("cluster-error", f"{layout.name(0)} did not come within {timeout:g} s: {cause}", hint=_HINT)
