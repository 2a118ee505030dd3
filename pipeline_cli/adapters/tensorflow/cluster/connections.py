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

from pipeline_cli.adapters.tensorflow.cluster.layout import Layout
from pipeline_cli.core.diagnostics import notices, refusal
from pipeline_cli.core.wording import error_text, listing

_GREETING_SECONDS = 2  # for a caller to say who it is
_RETRY_SECONDS = 0.2  # between tries to connect
_PATIENCE_SECONDS = 5  # before the user is told who is awaited
_LONGEST_GREETING = 2**20  # bytes; the caller may be anyone
_LONGEST_MESSAGE = 2**30  # bytes; the hashes of a data set's files may be many
_HINT = "Start the same command on every machine. `runtime.cluster_timeout` allows more time."


class Connection:
    """One end of the line between the chief and another machine."""

    def __init__(self, endpoint: socket.socket) -> None:
        endpoint.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket, self._reader, self._sending = endpoint, endpoint.makefile("rb"), threading.Lock()

    def set_timeout(self, seconds: float) -> None:
        self._socket.settimeout(seconds)

    def send(self, **message: Any) -> None:
        """It does not raise: `receive` tells of a broken connection."""
        with self._sending, contextlib.suppress(OSError):
            self._socket.sendall(json.dumps(message).encode() + b"\n")

    def receive(self, most: int = _LONGEST_MESSAGE) -> dict[str, Any]:
        """Raises OSError, as a TimeoutError where the other end is silent."""
        with contextlib.suppress(ValueError):
            message = json.loads(self._reader.readline(most))
            if isinstance(message, dict):
                return message
        raise ConnectionError("the connection ended")


def connect(layout: Layout, timeout: float) -> dict[int, Connection]:
    """By the rank at its other end, once all machines have come. Raises PipeError."""
    with _listening(layout) as listener:
        connections = {0: _call_chief(layout, timeout)} if layout.rank else _await_workers(layout, listener, timeout)
    for connection in connections.values():
        connection.set_timeout(timeout)
        # Only now is the port free for TensorFlow.
        if not layout.rank:
            connection.send(welcome=True)
    return connections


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


def _await_workers(layout: Layout, listener: socket.socket, timeout: float) -> dict[int, Connection]:
    connections, start, has_announced = dict[int, Connection](), time.monotonic(), False
    listener.settimeout(_RETRY_SECONDS)
    while absent := [layout.name(rank) for rank in range(1, len(layout.addresses)) if rank not in connections]:
        waited = time.monotonic() - start
        if waited > timeout:
            _turn_away(connections, f"{listing(absent)} did not come within {timeout:g} s")
        if waited > _PATIENCE_SECONDS and not has_announced:
            notices.info("Waiting for %s", listing(absent))
            has_announced = True
        # Any other caller, such as a health check, is ignored.
        with contextlib.suppress(OSError, KeyError):
            connection = Connection(listener.accept()[0])
            connection.set_timeout(_GREETING_SECONDS)
            greeting = connection.receive(_LONGEST_GREETING)
            addresses, rank = greeting["addresses"], greeting["rank"]
            if addresses != list(layout.addresses):
                _turn_away(
                    {**connections, 0: connection}, f"{greeting['name']} has another list of machines than the chief"
                )
            connections[rank] = connection
    return connections


def _turn_away(connections: dict[int, Connection], cause: str) -> None:
    for connection in connections.values():
        connection.send(refused=cause)
    raise refusal("cluster-error", cause, hint=_HINT)


def _call_chief(layout: Layout, timeout: float) -> Connection:
    deadline, cause = time.monotonic() + timeout, "it is silent"
    while (left := deadline - time.monotonic()) > 0:
        try:
            connection = Connection(socket.create_connection(layout.endpoint(0), min(left, _PATIENCE_SECONDS)))
            connection.send(addresses=layout.addresses, rank=layout.rank, name=layout.name(layout.rank))
            # The chief's own wait began before this, so it ends first.
            connection.set_timeout(timeout + _PATIENCE_SECONDS)
            answer = connection.receive(_LONGEST_GREETING)
        except (OSError, UnicodeError) as error:
            cause = error_text(error)
            time.sleep(_RETRY_SECONDS)
            continue
        if "welcome" not in answer:
            raise refusal("cluster-error", str(answer.get("refused")), hint=_HINT)
        return connection
    raise refusal("cluster-error", f"{layout.name(0)} did not come within {timeout:g} s: {cause}", hint=_HINT)
