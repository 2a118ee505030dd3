"""Web servers, through fsspec's client.

Its own methods take any failure for a missing file, never retry, and do not notice a server that ignores a range.
"""

from __future__ import annotations

import hashlib
import os
import re
import string
import tempfile
import urllib.request
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from email.utils import parsedate_to_datetime
from typing import IO, Any, TypeVar
from urllib.parse import quote

import aiohttp
import tenacity
from fsspec.asyn import sync
from fsspec.implementations.http import HTTPFileSystem
from yarl import URL

from pipeline_cli.core.wording import error_text
from pipeline_cli.io.locations.addresses import as_in_address, file_name
from pipeline_cli.io.locations.contents import FOLDER, Content, Status
from pipeline_cli.io.locations.failures import (
    FILE_ERRORS,
    Unreachable,
    changed_object,
    network_failure,
    no_such_file,
    unreachable,
)
from pipeline_cli.io.locations.remote import stalls
from pipeline_cli.io.locations.remote.encodings import compression_of_encoding, decoder, named_compression
from pipeline_cli.io.locations.remote.index_pages import linked_children
from pipeline_cli.io.locations.remote.providers import refused
from pipeline_cli.io.locations.signatures import as_written

# For throttling, a server's error or a cut connection.
ATTEMPTS = 6
# The wait after the first of those. It doubles with each, up to the longest.
FIRST_WAIT_SECONDS = 0.2
_LONGEST_WAIT_SECONDS = 30
MOST_REDIRECTS = 10
# A larger download goes to a temporary file.
_MOST_BYTES_IN_MEMORY = 2**23
Result = TypeVar("Result")


class Web:
    """Each method raises FileNotFoundError or PipeError, and nothing else."""

    def __init__(self) -> None:
        # aiohttp looks for proxies and passwords at each request, which takes longer than the request does.
        has_settings = urllib.request.getproxies() or os.path.exists(netrc_path())
        options = {"trust_env": bool(has_settings), "headers": {"Accept-Encoding": "identity"}}
        # Its own decoding knows no limit, and cannot tell a file's compression from the server's.
        options["auto_decompress"] = False
        self._filesystem = HTTPFileSystem(client_kwargs=options, skip_instance_cache=True)

    def status(self, address: str) -> Status:
        async def handle(response: aiohttp.ClientResponse) -> Status:
            return _status(address, response)

        try:
            return self._request_with_retries("HEAD", address, handle)
        except _HeadRefused:
            # A signature is for one method.
            return self._request_with_retries("GET", address, handle, Range="bytes=0-0")
        except FileNotFoundError:
            if "." in file_name(address) or "?" in address or address.endswith("/"):
                raise
            return self.status(f"{address}/")

    def entries(self, folder: str, *, deep: bool) -> dict[str, Status | None]:
        """The links of an index page to what lies right below it. It does not say what a file's status is."""

        async def handle(response: aiohttp.ClientResponse) -> tuple[URL, str | None, _Body]:
            return response.url, response.charset, await _Body.of(response)

        url, charset, body = self._request_with_retries("GET", f"{folder}/", handle)
        content = body.decoded(f"{folder}/").read_all()
        try:
            page = content.decode(charset or "utf-8", "replace")
        except LookupError:
            page = content.decode(errors="replace")
        return {
            as_in_address(folder, name.replace("%", "%25")): FOLDER if is_folder else None
            for name, is_folder in linked_children(page, url).items()
        }

    def read(self, address: str, status: Status, start: int, end: int) -> bytes:
        async def handle(response: aiohttp.ClientResponse) -> bytes | None:
            if is_encoded(response.headers):
                return None
            if _status(address, response).stamp not in ("", status.stamp):
                raise changed_object(address)
            if response.status != 206 and end - start < status.size:
                raise network_failure("the server offers ranges, but sent the whole file", address)
            return b"".join([piece async for piece in _pieces(response)])

        headers = {"Range": f"bytes={start}-{end - 1}"} if end - start < status.size else {}
        if (data := self._request_with_retries("GET", address, handle, **headers)) is not None:
            return data
        # The server compresses what it sends, although its answer to HEAD did not say so.
        sent, file = self.download(address)
        if sent.size != status.size:
            raise changed_object(address)
        file.seek(start)
        return file.read(end - start)

    def download(self, address: str) -> tuple[Status, IO[bytes]]:
        """The whole file, with any `Content-Encoding` undone."""

        async def handle(response: aiohttp.ClientResponse) -> tuple[Status, _Body]:
            return _status(address, response), await _Body.of(response)

        # Google's storage would otherwise unpack a `.gz` file that is marked as gzip.
        headers = {"Accept-Encoding": "gzip"} if named_compression(address) == ".gz" else {}
        status, body = self._request_with_retries("GET", address, handle, **headers)
        if status.stamp:
            return status, body.file
        body = body.decoded(address)
        body.file.seek(0)
        version = hashlib.file_digest(body.file, "sha256").hexdigest()  # type: ignore[call-overload]
        return Status(body.size, version, has_ranges=False), body.file

    async def _request(self, method: str, address: str, headers: dict[str, str]) -> aiohttp.ClientResponse:
        """The answer after any redirects. aiohttp would quote their addresses anew, or else not even their spaces."""
        session, url = await self._filesystem.set_session(), url_to_send(address)
        timeout = aiohttp.ClientTimeout(sock_connect=stalls.SILENCE_SECONDS, sock_read=stalls.SILENCE_SECONDS)
        for _ in range(MOST_REDIRECTS + 1):
            response: aiohttp.ClientResponse = await session.request(
                method, url, headers=headers, timeout=timeout, allow_redirects=False
            )
            if response.status not in (301, 302, 303, 307, 308) or "Location" not in response.headers:
                return response
            response.release()
            url = url.join(_letter_for_letter(response.headers["Location"]))
        raise network_failure("the server redirects it again and again", address)

    def _request_with_retries(
        self, method: str, address: str, handle: Callable[[aiohttp.ClientResponse], Awaitable[Result]], **headers: str
    ) -> Result:
        stalled = 0

        def is_worth_retrying(error: BaseException) -> bool:
            nonlocal stalled
            if not isinstance(error, TimeoutError):
                return _is_passing(error)
            stalled += 1
            return stalled < stalls.STALLED_ATTEMPTS

        async def attempt() -> Result:
            async with await self._request(method, address, headers) as response:
                if response.status in (404, 410):
                    raise no_such_file(address)
                if method == "HEAD" and response.status in (400, 401, 403, 405, 501):
                    raise _HeadRefused
                if response.status in (401, 403):
                    cause = f"{response.status} {response.reason}"
                    if b"expired" in (await response.content.read(4096)).lower():
                        cause += " (Request has expired)"
                    hint = "Sign the address again, or give the host's password in ~/.netrc."
                    raise refused(address, cause, hint)
                response.raise_for_status()
                return await handle(response)

        retrying = tenacity.AsyncRetrying(
            stop=tenacity.stop_after_attempt(ATTEMPTS),
            wait=_seconds_to_wait,
            retry=tenacity.retry_if_exception(is_worth_retrying),
            reraise=True,
        )
        try:
            with stalls.awaiting(address):
                result: Result = sync(self._filesystem.loop, retrying, attempt)
        except TimeoutError:
            raise network_failure(stalls.STALLED, address) from None
        except aiohttp.ClientResponseError as error:
            raise network_failure(f"the server answered {error.status} {error.message}", address) from None
        except (FileNotFoundError, Unreachable):
            raise
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise network_failure(str(error) or "the connection failed", address) from None
        return result


class _HeadRefused(Exception):
    """The server may answer GET all the same."""


class _Body(Content):
    """An answer's bytes, in memory or in a temporary file. One thread reads it."""

    def __init__(self, encoding: str | None = None) -> None:
        self.file: IO[bytes] = tempfile.SpooledTemporaryFile(_MOST_BYTES_IN_MEMORY)  # noqa: SIM115
        self.size, self._encoding = 0, encoding

    @classmethod
    async def of(cls, response: aiohttp.ClientResponse) -> _Body:
        body = cls(response.headers.get("Content-Encoding"))
        async for piece in _pieces(response):
            body._append(piece)
        return body

    def _append(self, piece: bytes) -> None:
        try:
            self.size += self.file.write(piece)
            self.file.flush()
        except OSError as error:
            cause = f"a download cannot be written here: {error_text(error)}"
            raise unreachable("io-error", cause, tempfile.gettempdir(), "TMPDIR names another folder.") from None

    def read(self, start: int, end: int) -> bytes:
        self.file.seek(start)
        return self.file.read(end - start)

    def decoded(self, address: str) -> _Body:
        if not (opener := decoder(self, self._encoding, address)):
            return self
        plain = _Body()
        try:
            with opener() as stream:
                while piece := stream.read(_MOST_BYTES_IN_MEMORY):
                    plain._append(piece)
        except FILE_ERRORS as error:
            raise network_failure(f"its Content-Encoding cannot be undone: {error_text(error)}", address) from None
        return plain


async def _pieces(response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    async for piece in response.content.iter_any():
        stalls.note_progress()
        yield piece


def netrc_path() -> str:
    return os.getenv("NETRC", os.path.expanduser("~/.netrc"))


def url_to_send(address: str) -> URL:
    """With any secrets that it came with."""
    return _letter_for_letter(signed) if (signed := as_written(address)) else URL(address)


def _letter_for_letter(address: str) -> URL:
    """A signature covers the address as it is written, so only what cannot be sent at all is escaped."""
    origin = found[0] if (found := re.match(r"(\w+:)?//[^/?#]*", address)) else ""
    rest = quote(address[len(origin) :], safe=string.punctuation, errors="surrogateescape")
    return URL(str(URL(origin)).rstrip("/") + rest, encoded=True)


def is_encoded(headers: Mapping[str, str]) -> bool:
    """Whether the bytes that are sent may differ from the file's. Google's storage may have unpacked them."""
    names = ("content-encoding", "x-goog-stored-content-encoding")
    return any(compression_of_encoding(headers[name]) for name in names if name in headers)


def _is_passing(error: BaseException) -> bool:
    if isinstance(error, aiohttp.ClientResponseError):
        return error.status in (408, 429) or error.status >= 500
    is_transient = isinstance(error, aiohttp.ClientConnectionError | aiohttp.ClientPayloadError)
    return is_transient and not isinstance(error, aiohttp.ClientSSLError)


def _seconds_to_wait(state: tenacity.RetryCallState) -> float:
    headers: Any = getattr(state.outcome and state.outcome.exception(), "headers", None) or {}
    retry_after = headers.get("Retry-After", "")
    asked = int(retry_after) if retry_after.isdecimal() else 0
    growing = tenacity.wait_exponential(FIRST_WAIT_SECONDS) + tenacity.wait_random(0, FIRST_WAIT_SECONDS)
    return min(max(asked, growing(state)), _LONGEST_WAIT_SECONDS)


def _status(address: str, response: aiohttp.ClientResponse) -> Status:
    return status_of_answer(address, response.url.raw_path, response.status, response.headers)


def status_of_answer(
    address: str, path: str, code: int, headers: Mapping[str, str], *, as_stored: bool = False
) -> Status:
    """`path` is that of the last request, after any redirects. Headers are looked up in lower case."""
    is_page = headers.get("content-type", "").lower().startswith("text/html")
    if is_page and path.endswith("/") and "?" not in address:
        return FOLDER
    is_part = code == 206
    size = headers.get("content-range", "").rpartition("/")[2] if is_part else headers.get("content-length", "")
    version = headers.get("etag", "").strip('"') or _settled_time(headers)
    if not (size.isdecimal() and version) or (not as_stored and is_encoded(headers)):
        return Status(0, "", has_ranges=False)
    return Status(int(size), f"{size},{version}", has_ranges=is_part or headers.get("accept-ranges") == "bytes")


def _settled_time(headers: Mapping[str, str]) -> str | None:
    """Times are whole seconds, so a file that has just been written may change again under the same one."""
    try:
        age = parsedate_to_datetime(headers["date"]) - parsedate_to_datetime(headers["last-modified"])
    except (KeyError, ValueError, TypeError):
        return None
    return headers["last-modified"] if age.total_seconds() > 1 else None
