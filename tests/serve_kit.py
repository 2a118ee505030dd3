"""Runs a server on a thread, and calls it as a client would."""

import contextlib
import http.client
import json
import socket
import threading
import time
from typing import NamedTuple

import pytest

from pipeline_cli.tools.web.listening import Address, server_of

JSON = {"Content-Type": "application/json"}
FORM = {"Content-Type": "multipart/form-data; boundary=edge"}


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @classmethod
    def of(cls, response):
        return cls(response.status, response.headers, response.read())

    @property
    def json(self):
        return json.loads(self.body, parse_constant=pytest.fail)

    @property
    def rows(self):
        assert self.status == 200, self.body
        return self.json["predictions"]

    @property
    def place(self):
        """The record and the field that it refuses."""
        assert self.status == 422, self.body
        return self.json["errors"][0]["record"], self.json["errors"][0]["field"]


class Client:
    def __init__(self, port):
        self.port = port

    def ask(self, path, body=None, headers=None):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=20)) as connection:
            connection.request(
                "GET" if body is None else "POST", path, body, {"Connection": "close", **(headers or {})}
            )
            return Reply.of(connection.getresponse())

    def predict(self, *records, query="", headers=None):
        return self.ask(f"/predict{query}", json.dumps({"records": records}), JSON | (headers or {}))

    def begin(self, length, start=b"", headers=b""):
        """A socket on which a request's headers have been sent, and the start of its body."""
        caller = socket.create_connection(("127.0.0.1", self.port), timeout=20)
        head = b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n%b\r\n" % (length, headers)
        caller.sendall(head + start)
        return caller


def reply_on(caller):
    with caller:
        response = http.client.HTTPResponse(caller)
        response.begin()
        return Reply.of(response)


def form(*parts):
    """Each part is a name, and text or the bytes of a file."""
    body = b""
    for name, content in parts:
        file, content = ('; filename="../a.bin"', content) if isinstance(content, bytes) else ("", content.encode())
        body += f'--edge\r\nContent-Disposition: form-data; name="{name}"{file}\r\n\r\n'.encode() + content + b"\r\n"
    return body + b"--edge--\r\n"


def wait_until(condition):
    end = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.005)


@contextlib.contextmanager
def listening(app):
    server = server_of(app)
    with Address.of("127.0.0.1", 0).listen() as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield Client(listener.getsockname()[1])
        finally:
            server.should_exit = True
            thread.join()
