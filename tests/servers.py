"""Servers on loopback: files by HTTP, stand-ins for Google's storage and the hub, and a proxy that makes faults."""

import contextlib
import hashlib
import http.client
import itertools
import json
import socket
import subprocess
import sys
import threading
import time
from collections import namedtuple
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote, unquote, urlsplit

Request = namedtuple("Request", "method path query headers body")
Reply = namedtuple("Reply", "status body headers", defaults=(b"", {}))
# A fault that sends half of the real answer, and hangs up.
CUT = "cut"
# Faults that go silent until the server closes: before the answer, and halfway through it.
SILENT, STALL = "silent", "stall"


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def respond(self):
        url, body = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, url.path, url.query, self.headers, body)
        self.server.requests.append(request)
        fault = self.server.fault(request)
        if fault is SILENT:
            self.server.closing.wait()
        reply = fault if isinstance(fault, Reply) else self.server.answer(request)
        self.send_response(reply.status)
        for name, value in {"Content-Length": len(reply.body), **reply.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(reply.body[: len(reply.body) // 2] if fault in (CUT, STALL) else reply.body)
        if fault is STALL:
            self.server.closing.wait()
        self.close_connection = fault in (CUT, STALL)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = respond

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    """`fault` is given each request, and may return a Reply, CUT, SILENT or STALL."""

    request_queue_size, block_on_close = 256, False

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.fault = f"http://127.0.0.1:{self.server_port}", lambda request: None
        self.requests, self.closing = [], threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, address):
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, address)

    def fetched(self, suffix=""):
        """The requests for content since the last call."""
        requests, self.requests = self.requests, []
        return [
            it for it in requests if it.method == "GET" and it.path.endswith(suffix) and "list-type" not in it.query
        ]

    def fail(self, suffix, reply, times=None):
        """Answers GET in this way for the files with the suffix, so many times or always."""
        failures = itertools.count()

        def fault(request):
            if request.method == "GET" and request.path.endswith(suffix) and (not times or next(failures) < times):
                return reply
            return None

        self.fault = fault


def _version(content):
    return hashlib.sha1(content).hexdigest()


class Files(Server):
    def __init__(self):
        super().__init__()
        self.files, self.has_ranges, self.has_versions, self.has_index = {}, True, True, True
        self.encodings = {}

    def put(self, name, content, encoding=None):
        self.files[name] = content.encode() if isinstance(content, str) else content
        self.encodings[name] = encoding
        return f"{self.root}/{name}"

    @property
    def root(self):
        return self.url

    def answer(self, request):
        name = unquote(request.path[1:])
        if name in self.files or not self.has_index:
            return self.content(request, name)
        inside = self.inside(name.rstrip("/"))
        if not inside:
            return Reply(404)
        if name and not name.endswith("/"):
            return Reply(301, headers={"Location": f"{request.path}/"})
        links = "".join(f'<a href="{quote(child)}">x</a>' for child in ["../", *inside])
        return Reply(200, links.encode(), {"Content-Type": "text/html"})

    def inside(self, folder):
        """A folder's name ends in a slash."""
        start = f"{folder}/".lstrip("/")
        rests = (name.removeprefix(start).partition("/") for name in self.files if name.startswith(start))
        return sorted({first + slash for first, slash, _ in rests})

    def content(self, request, name):
        if (content := self.files.get(name)) is None:
            return Reply(404)
        headers = {"ETag": f'"{_version(content)}"'} if self.has_versions else {}
        if encoding := self.encodings.get(name):
            headers["Content-Encoding"] = encoding
        if self.has_ranges:
            headers["Accept-Ranges"] = "bytes"
        wanted = request.headers["Range"]
        if not (self.has_ranges and wanted):
            return Reply(200, content, headers)
        first, last = map(int, wanted.removeprefix("bytes=").split("-"))
        part = content[first : last + 1]
        return Reply(206, part, headers | {"Content-Range": f"bytes {first}-{first + len(part) - 1}/{len(content)}"})


def _json(value):
    return Reply(200, json.dumps(value).encode(), {"Content-Type": "application/json"})


class GoogleStorage(Files):
    """The JSON API for one bucket, with pages of three."""

    root = "gs://data"

    def answer(self, request):
        path, query = unquote(request.path).partition("/b/")[2], {k: v[0] for k, v in parse_qs(request.query).items()}
        if path == "data":
            return _json({"kind": "storage#bucket", "name": "data"})
        if path.rstrip("/") != "data/o":
            name = path.removeprefix("data/o/")
            wants_metadata = name in self.files and query.get("alt") != "media"
            return _json(self._metadata(name)) if wants_metadata else self.content(request, name)
        prefix, first = query.get("prefix", ""), int(query.get("pageToken", 0))
        names = sorted(name for name in self.files if name.startswith(prefix))
        if "delimiter" in query:
            names = sorted({prefix + "".join(name.removeprefix(prefix).partition("/")[:2]) for name in names})
        page = names[first : first + 3]
        found = {
            "kind": "storage#objects",
            "items": [self._metadata(name) for name in page if name in self.files],
            "prefixes": [name for name in page if name not in self.files],
        }
        if len(names) > first + 3:
            found["nextPageToken"] = first + 3
        return _json(found)

    def _metadata(self, name):
        content = self.files[name]
        version = int(_version(content)[:8], 16)
        return {
            "kind": "storage#object",
            "bucket": "data",
            "name": name,
            "size": len(content),
            "generation": version,
            **({"contentEncoding": self.encodings[name]} if self.encodings.get(name) else {}),
        }


class Hub(Files):
    """One data set."""

    root = "hf://datasets/me/data"

    def answer(self, request):
        path = unquote(request.path)
        if (name := path.removeprefix("/datasets/me/data/resolve/main/")) != path:
            return self.content(request, name)
        if (rest := path.removeprefix("/api/datasets/me/data")) == path:
            return Reply(404, headers={"X-Error-Code": "RepoNotFound"})
        if rest.startswith("/paths-info"):
            names = parse_qs(request.body.decode())["paths"]
            return _json([self._metadata(name) for name in names if name in self.files or self.inside(name)])
        if not rest.startswith("/tree/main"):
            return _json({"id": "me/data"})
        folder = rest.removeprefix("/tree/main").strip("/")
        if not (names := self._below(folder, "recursive=true" in request.query.lower())):
            return Reply(404, headers={"X-Error-Code": "EntryNotFound"})
        return _json(list(map(self._metadata, names)))

    def _below(self, folder, deep):
        names = [f"{folder}/{child}".strip("/") for child in self.inside(folder)]
        if not deep:
            return names
        return names + [inner for name in names for inner in self._below(name, deep)]

    def _metadata(self, name):
        content = self.files.get(name, b"")
        kind = "file" if name in self.files else "directory"
        return {"type": kind, "path": name, "size": len(content), "oid": _version(content)}


class Proxy(Server):
    def __init__(self, port):
        super().__init__()
        self._port = port

    def answer(self, request):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self._port)) as upstream:
            headers = {name: value for name, value in request.headers.items() if name.lower() != "expect"}
            upstream.request(request.method, f"{request.path}?{request.query}", request.body, headers)
            reply = upstream.getresponse()
            kept = {name: it for name, it in reply.getheaders() if name.lower() not in ("connection", "date", "server")}
            return Reply(reply.status, reply.read(), kept)


class Bucket(Proxy):
    """A new bucket of moto's, behind a proxy."""

    def __init__(self, port):
        super().__init__(port)
        self.name = f"data-{time.monotonic_ns()}"
        self.root = f"s3://{self.name}"
        self._send("PUT", "")

    def put(self, name, content, encoding=None):
        """Once the bucket keeps versions, the address names the new one."""
        body = content.encode() if isinstance(content, str) else content
        reply = self._send("PUT", f"/{quote(name)}", body, headers={"Content-Encoding": encoding} if encoding else {})
        version = reply.headers.get("x-amz-version-id")
        return f"{self.root}/{name}?versionId={version}" if version else f"{self.root}/{name}"

    def keep_versions(self):
        self._send(
            "PUT", "", b"<VersioningConfiguration><Status>Enabled</Status></VersioningConfiguration>", "versioning"
        )

    def get(self, name):
        return self._send("GET", f"/{quote(name)}").body

    def _send(self, method, path, body=b"", query="", headers=()):
        headers = {"Authorization": "AWS test:test", "Content-Type": "application/octet-stream", **dict(headers)}
        reply = self.answer(Request(method, f"/{self.name}{path}", query, headers, body))
        assert reply.status == 200, reply
        return reply


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextlib.contextmanager
def moto():
    """Gives the port of an S3 server."""
    port = free_port()
    words = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None:
                with contextlib.suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.1)
            assert process.poll() is None, "moto did not start"
            yield port
        finally:
            process.kill()
