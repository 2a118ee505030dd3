"""Who may use a server: programs on this machine, or those that hold a token."""

from __future__ import annotations

import functools
import hmac
import ipaddress
from collections.abc import Awaitable, Collection
from urllib.parse import urlsplit

from starlette.types import ASGIApp, Receive, Scope, Send

from pipeline_cli.tools.web.errors import RequestError


def for_this_machine(app: ASGIApp) -> ASGIApp:
    """For a server on loopback, which any web page that the user opens could otherwise call.

    A page that has pointed its own name at 127.0.0.1 gives itself away by `Host`, and any other by `Origin`.
    """

    def guarded(scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        headers = dict(scope["headers"])
        host, origin = headers.get(b"host", b""), headers.get(b"origin")
        if _names_loopback(host) and origin in (None, b"http://" + host):
            return app(scope, receive, send)
        message = "this server answers only as localhost or 127.0.0.1, and to no other site's pages"
        return RequestError.of(403, "other-host", message).response()(scope, receive, send)

    return guarded


def for_holders_of(token: str, app: ASGIApp, open_paths: Collection[str] = ()) -> ASGIApp:
    """Callers must send the token as `Authorization: Bearer TOKEN`, except for the `open_paths`."""
    expected = token.encode()

    def guarded(scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        scheme, _, given = dict(scope["headers"]).get(b"authorization", b"").partition(b" ")
        if scope["path"] in open_paths or (scheme.lower() == b"bearer" and hmac.compare_digest(given, expected)):
            return app(scope, receive, send)
        message = "send the server's token as `Authorization: Bearer TOKEN`"
        refused = RequestError.of(401, "bad-token", message, {"WWW-Authenticate": "Bearer"})
        return refused.response()(scope, receive, send)

    return guarded


@functools.lru_cache(16)
def _names_loopback(host: bytes) -> bool:
    try:
        name = urlsplit(f"//{host.decode()}").hostname or ""
        return name == "localhost" or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False
