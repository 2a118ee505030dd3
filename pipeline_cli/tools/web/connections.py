"""uvicorn's fast HTTP connection, with the limits that it lacks."""

from __future__ import annotations

import asyncio
from http import HTTPStatus

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from pipeline_cli.tools.web.errors import RequestError

# Of a request's first line and headers. Proxies allow as much, or less.
HEADER_BYTES = 64 * 2**10
# How long a caller may be silent in the middle of a request.
STALL_SECONDS = 5.0
# How long it may take to send a whole one, or to read a reply, so that a trickle cannot hold memory for ever.
SENDING_SECONDS = 120.0


class Connection(HttpToolsProtocol):
    """Refuses a request whose headers never end, or that stalls or is cut short.

    A request that is refused before its body has come is still read to its end. To close at once would reset the
    connection, and a caller that is still sending would never see the reply.
    """

    # When the request that is arriving must be whole. None between requests.
    _due: float | None = None
    _header_bytes = 0
    _keeps_alive = True

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._watch()

    def data_received(self, data: bytes) -> None:
        self._header_bytes += len(data)
        self._unset_keepalive_if_required()
        while data:
            try:
                self.parser.feed_data(data)
                break
            except httptools.HttpParserUpgrade as offer:
                data = self._without_upgrade() + data[offer.args[0] :]
            except httptools.HttpParserError:
                return self._refuse(400, "bad-request", "this is not valid HTTP")
        if self._header_bytes > HEADER_BYTES:
            self._refuse(431, "too-large", f"the headers are over the limit of {HEADER_BYTES:,} bytes")
        elif self._due is not None and self.loop.time() > self._due:
            self._refuse(408, "too-slow", f"the request took over {SENDING_SECONDS:g} seconds to arrive")
        elif self._due is not None or self.cycle is None or self.cycle.response_complete:
            self._watch()

    def eof_received(self) -> None:
        if self._due is not None:
            self._refuse(400, "cut-short", "the request was cut short")

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._due = self.loop.time() + SENDING_SECONDS

    def on_headers_complete(self) -> None:
        if self.parser.get_method() == b"CONNECT":
            raise ValueError("the parser takes this for an upgrade, whatever its headers")
        if self.parser.should_upgrade():
            return
        super().on_headers_complete()
        self._header_bytes = 0
        self._keeps_alive, self.cycle.keep_alive = self.cycle.keep_alive, True

    def on_body(self, body: bytes) -> None:
        super().on_body(body)
        self._header_bytes = 0

    def on_message_complete(self) -> None:
        if self.parser.should_upgrade():
            return
        super().on_message_complete()
        self._due = None
        self.cycle.keep_alive &= self._keeps_alive
        if self.cycle.response_complete and not self.cycle.keep_alive:
            self.transport.close()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        if self._due is not None:
            self._watch()

    def pause_writing(self) -> None:
        """The caller has stopped reading. To close would wait for it, and so would SIGTERM."""
        super().pause_writing()
        self._giving_up = self.loop.call_later(SENDING_SECONDS, self.transport.abort)

    def resume_writing(self) -> None:
        super().resume_writing()
        self._giving_up.cancel()

    def shutdown(self) -> None:
        """From now on any unread byte counts as a pause, since the end of a reply is too little to cause one."""
        self.transport.set_write_buffer_limits(0)
        super().shutdown()

    def _without_upgrade(self) -> bytes:
        """The head of a request that offers another protocol, to be parsed again with no such offer.

        Java's own client offers HTTP/2 by default, and the parser then passes over the body.
        """
        headers = [b": ".join(header) for header in self.headers if header[0] != b"upgrade"]
        head = b"\r\n".join([b"%b %b HTTP/1.1" % (self.parser.get_method(), self.url), *headers, b"", b""])
        self.parser = httptools.HttpRequestParser(self)
        return head

    def _watch(self) -> None:
        """Sets the timer that the next data cancels."""
        self._unset_keepalive_if_required()
        seconds = self.timeout_keep_alive if self._due is None else STALL_SECONDS
        self.timeout_keep_alive_task = self.loop.call_later(seconds, self._silent)

    def _silent(self) -> None:
        if self._due is None:
            self.transport.close()
        elif not self._owes_a_reply():
            self._refuse(408, "too-slow", f"no more of the request came for {STALL_SECONDS:g} seconds")

    def _owes_a_reply(self) -> bool:
        """To an earlier request, which has come whole."""
        return bool(self.pipeline or (self.cycle and not self.cycle.more_body and not self.cycle.response_complete))

    def _refuse(self, status: int, code: str, message: str) -> None:
        is_answered = self.cycle and self.cycle.more_body and self.cycle.response_started
        if not (is_answered or self._owes_a_reply() or self.transport.is_closing()):
            reply = RequestError.of(status, code, message, {"Connection": "close"}).response()
            lines = [f"HTTP/1.1 {status} {HTTPStatus(status).phrase}".encode(), *map(b": ".join, reply.raw_headers)]
            self.transport.write(b"\r\n".join([*lines, b"", reply.body]))
        self.transport.close()
