import contextlib
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from serve_kit import listening, reply_on
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

from pipeline_cli.tools.web import connections
from pipeline_cli.tools.web.access import for_this_machine


@pytest.fixture(scope="module")
def client():
    async def echo(request):
        return Response(await request.body())

    with listening(for_this_machine(Starlette(routes=[Route("/predict", echo, methods=["POST"])]))) as client:
        yield client


def connected(client):
    return socket.create_connection(("127.0.0.1", client.port), timeout=20)


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "LOCALHOST:80"}, 200),
        ({"Host": "[::1]:8000"}, 200),
        ({"Host": "127.0.0.1:8000", "Origin": "http://127.0.0.1:8000"}, 200),
        ({"Host": "localhost.elsewhere.example"}, 403),
        ({"Host": "127.0.0.1.elsewhere.example:8000"}, 403),
        ({"Host": "[::1"}, 403),
        ({"Host": ""}, 403),
        ({"Origin": "http://elsewhere.example"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_only_its_own_names_and_pages_are_answered(client, headers, status):
    assert client.ask("/predict", b"x", headers).status == status


def test_a_caller_that_is_still_sending_sees_its_refusal(client):
    assert client.ask("/elsewhere", bytes(30 * 10**6)).status == 404


def test_a_request_that_is_cut_short(client):
    caller = client.begin(10, b"half")
    caller.shutdown(socket.SHUT_WR)
    assert reply_on(caller).status == 400


def test_headers_that_never_end(client):
    caller = connected(client)
    caller.sendall(b"POST /predict HTTP/1.1\r\nCookie: " + b"a" * connections.HEADER_BYTES)
    assert reply_on(caller).status == 431


def test_a_request_that_stalls(client, monkeypatch):
    monkeypatch.setattr(connections, "STALL_SECONDS", 0.05)
    in_body, in_headers = client.begin(10, b"half"), connected(client)
    in_headers.sendall(b"POST /predict HTTP/1.1\r\nHo")
    assert (reply_on(in_body).status, reply_on(in_headers).status) == (408, 408)


def test_a_request_that_trickles(client, monkeypatch):
    def late(connection, body):
        if body == b"b":
            connection._due -= connections.SENDING_SECONDS + 1

    monkeypatch.setattr(connections.Connection, "on_body", late)
    caller = client.begin(10, b"a", b"Expect: 100-continue\r\n")
    assert caller.recv(100).startswith(b"HTTP/1.1 100")
    caller.sendall(b"b")
    assert b"to arrive" in reply_on(caller).body


@pytest.mark.parametrize("buffer_bytes", [2**16, 2**30], ids=["rest over the buffer", "rest within it"])
def test_a_caller_that_never_reads_its_reply_does_not_keep_the_server_from_ending(monkeypatch, buffer_bytes):
    def with_buffer(connection, transport, made=connections.Connection.connection_made):
        transport.set_write_buffer_limits(buffer_bytes)
        made(connection, transport)

    monkeypatch.setattr(connections.Connection, "connection_made", with_buffer)

    async def large(request):
        monkeypatch.setattr(connections, "SENDING_SECONDS", 0.01)
        return Response(bytes(50 * 10**6))

    with ThreadPoolExecutor(1) as thread, contextlib.ExitStack() as server:
        client = server.enter_context(listening(Starlette(routes=[Route("/predict", large, methods=["POST"])])))
        with client.begin(0) as caller:
            assert caller.recv(12) == b"HTTP/1.1 200"
            thread.submit(server.pop_all().close).result(20)


def test_an_idle_connection_is_no_stalled_request(client, monkeypatch):
    monkeypatch.setattr(connections, "STALL_SECONDS", 0.01)
    caller = client.begin(5, b"first")
    assert reply_on(caller.dup()).body == b"first"
    time.sleep(0.05)
    caller.sendall(b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: 6\r\n\r\nsecond")
    assert reply_on(caller).body == b"second"


def test_an_offer_of_http_2_is_passed_over(client):
    """Java's own client makes one by default."""
    offer = b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAEAAEAA\r\n"
    assert reply_on(client.begin(5, b"whole", offer)).body == b"whole"


@pytest.mark.parametrize("head", [b"\x16\x03\x01 a TLS greeting", b"CONNECT /predict HTTP/1.1\r\n\r\n"])
def test_what_is_no_ordinary_request(client, head):
    caller = connected(client)
    caller.sendall(head)
    assert reply_on(caller).status == 400
