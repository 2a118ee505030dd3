"""Opens a port, and answers on it with uvicorn."""

from __future__ import annotations

import errno
import ipaddress
import os
import signal
import socket
from dataclasses import dataclass

import uvicorn
from starlette.types import ASGIApp

from pipeline_cli.core.diagnostics import refusal
from pipeline_cli.tools.web.connections import Connection

# Longer than the minute for which load balancers keep an idle connection, so that they close it first.
_IDLE_SECONDS = 75


@dataclass(frozen=True)
class Address:
    """Where a server is to listen."""

    family: socket.AddressFamily
    ip: str
    port: int

    @classmethod
    def of(cls, host: str, port: int) -> Address:
        """Raises PipeError. A name such as localhost gives its IPv4 address, if it has one."""
        try:
            found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError):
            raise refusal("invalid-value", f"cannot listen on '{host}': it is no known name or address") from None
        family, *_, place = min(found, key=lambda it: it[0] != socket.AF_INET)
        return cls(family, str(place[0]), port)

    @property
    def is_loopback(self) -> bool:
        return ipaddress.ip_address(self.ip).is_loopback

    def listen(self) -> socket.socket:
        """Raises PipeError. Callers can connect from now on, and wait until the server runs."""
        try:
            return socket.create_server((self.ip, self.port), family=self.family)
        except OSError as error:
            cause = os.strerror(error.errno or errno.EINVAL).lower()
            hint = "Choose another --host." if error.errno == errno.EADDRNOTAVAIL else "Choose another --port."
            raise refusal("io-error", f"cannot listen on port {self.port} of {self.ip}: {cause}", hint=hint) from None


def url_of(listener: socket.socket) -> str:
    ip, port = listener.getsockname()[:2]
    return f"http://[{ip}]:{port}" if listener.family == socket.AF_INET6 else f"http://{ip}:{port}"


def server_of(app: ASGIApp) -> uvicorn.Server:
    config = uvicorn.Config(
        app,
        http=Connection,
        ws="none",
        lifespan="off",
        interface="asgi3",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=_IDLE_SECONDS,
    )
    return uvicorn.Server(config)


def answer_until_stopped(app: ASGIApp, listener: socket.socket, announcement: str) -> None:
    """At SIGTERM it finishes what it has, and returns. After Ctrl-C it does the same, but raises KeyboardInterrupt."""
    server = server_of(app)
    # uvicorn handles signals only while it runs, and raises them again afterwards.
    signal.signal(signal.SIGTERM, lambda *_: setattr(server, "should_exit", True))
    print(announcement, flush=True)
    server.run([listener])
