"""Web servers, through fsspec's client.

Its own methods take any failure for a missing file, never retry, and do not notice a server that ignores a range.
"""

from __future__ import annotations

import asyncio
import hashlib
import html
import os
import re
import tempfile
import urllib.request
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from email.utils import parsedate_to_datetime
from typing import IO, Any, TypeVar
from urllib.parse import unquote

import aiohttp
import tenacity
from fsspec.asyn import sync
from fsspec.implementations.http import HTTPFileSystem
from yarl import URL

from pipeline_cli.locations.addresses import as_in_address, compression_of, file_name, names_archive
from pipeline_cli.locations.contents import FOLDER, Status
from pipeline_cli.locations.failures import Unreachable, changed_object, network_failure, no_such_file
from pipeline_cli.locations.remote.providers import refused
from pipeline_cli.locations.signatures import as_written

ATTEMPTS, FIRST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS = 6, 0.2, 30
_MOST_BYTES_IN_MEMORY = 2**23
_LINK = re.compile(r"""<a\s[^>]*?href=(["'])(.*?)\1""", re.IGNORECASE)
Result = TypeVar("Result")


class Web:
    """Each method raises FileNotFoundError or Unreachable, and nothing else."""

    def __init__(self) -> None:
        # aiohttp looks for proxies and passwords at each request, which takes longer than the request does.
        has_settings = urllib.request.getproxies() or os.path.exists(os.getenv("NETRC", os.path.expanduser("~/.netrc")))
        timeout = aiohttp.ClientTimeout(total=None, sock_connect=15, sock_read=30)
        options = {"timeout": timeout, "trust_env": bool(has_settings), "headers": {"Accept-Encoding": "identity"}}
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

        async def handle(response: aiohttp.ClientResponse) -> dict[str, Status | None]:
            page, found = response.url, dict[str, Status | None]()
            for _, link in _LINK.findall(await response.text(errors="replace")):
                target = page.join(URL(html.unescape(link)))
                name = target.raw_path.removeprefix(page.raw_path)
                if target.host == page.host and re.fullmatch(r"[^/]+/?", name):
                    plain = unquote(name.rstrip("/"), errors="surrogateescape").replace("%", "%25")
                    found[as_in_address(folder, plain)] = FOLDER if name.endswith("/") else None
            return found

        return self._request_with_retries("GET", f"{folder}/", handle)

    def read(self, address: str, status: Status, start: int, end: int) -> bytes:
        async def handle(response: aiohttp.ClientResponse) -> bytes:
            if _status(address, response).stamp not in ("", status.stamp):
                raise changed_object(address)
            if response.status != 206 and end - start < status.size:
                raise network_failure("the server offers ranges, but sent the whole file", address)
            return await response.read()

        headers = _range_header(range(start, end)) if end - start < status.size else {}
        return self._request_with_retries("GET", address, handle, **headers)

    def download(self, address: str) -> tuple[Status, IO[bytes]]:
        async def handle(response: aiohttp.ClientResponse) -> tuple[Status, IO[bytes]]:
            status, state = _status(address, response), hashlib.sha256()
            file = tempfile.SpooledTemporaryFile(_MOST_BYTES_IN_MEMORY)  # noqa: SIM115
            async for piece in response.content.iter_any():
                file.write(piece)
                if not status.stamp:
                    state.update(piece)
            if not status.stamp:
                status = Status(file.tell(), state.hexdigest(), has_ranges=False)
            return status, file

        return self._request_with_retries("GET", address, handle)

    def soon(self, work: Coroutine[Any, Any, None]) -> Future[None]:
        return asyncio.run_coroutine_threadsafe(work, self._filesystem.loop)

    async def try_once(self, address: str, link: str | None, part: range, most: int) -> tuple[Status, bytes] | None:
        """A part of a file, or with an empty range all of it. None if that is large. Raises the client's own errors."""
        async with await self._request("GET", address, link, _range_header(part)) as response:
            response.raise_for_status()
            status, size = _status(address, response), response.content_length
            if response.status != (206 if part else 200) or status.is_folder or size is None or size > most:
                return None
            data = await response.read()
            if not status.stamp:
                status = Status(len(data), hashlib.sha256(data).hexdigest(), has_ranges=False)
            return status, data

    async def _request(self, method: str, address: str, link: str | None, headers: dict[str, str]) -> Any:
        signed, session = link or as_written(address), await self._filesystem.set_session()
        # A signature covers the address letter for letter.
        url = URL(signed, encoded=signed.isascii() and " " not in signed) if signed else URL(address)
        # The name of a compressed file stands for its bytes as they are, whatever the server calls their encoding.
        unpacks = not (compression_of(address) or names_archive(address))
        return session.request(method, url, headers=headers, auto_decompress=unpacks)

    def _request_with_retries(
        self, method: str, address: str, handle: Callable[[aiohttp.ClientResponse], Awaitable[Result]], **headers: str
    ) -> Result:
        async def attempt() -> Result:
            async with await self._request(method, address, None, headers) as response:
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
            retry=tenacity.retry_if_exception(_is_worth_retrying),
            reraise=True,
        )
        try:
            result: Result = sync(self._filesystem.loop, retrying, attempt)
        except aiohttp.TooManyRedirects:
            raise network_failure("the server redirects it again and again", address) from None
        except aiohttp.ClientResponseError as error:
            raise network_failure(f"the server answered {error.status} {error.message}", address) from None
        except (FileNotFoundError, Unreachable):
            raise
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise network_failure(str(error) or "the server did not answer in time", address) from None
        return result


class _HeadRefused(Exception):
    """The server may answer GET all the same."""


def _range_header(part: range) -> dict[str, str]:
    return {"Range": f"bytes={part.start}-{part.stop - 1}"} if part else {}


def _is_worth_retrying(error: BaseException) -> bool:
    if isinstance(error, aiohttp.ClientResponseError):
        return error.status in (408, 429) or error.status >= 500
    is_transient = isinstance(error, aiohttp.ClientConnectionError | aiohttp.ClientPayloadError | asyncio.TimeoutError)
    return is_transient and not isinstance(error, aiohttp.ClientSSLError)


def _seconds_to_wait(state: tenacity.RetryCallState) -> float:
    headers: Any = getattr(state.outcome and state.outcome.exception(), "headers", None) or {}
    retry_after = headers.get("Retry-After", "")
    asked = int(retry_after) if retry_after.isdecimal() else 0
    growing = tenacity.wait_exponential(FIRST_WAIT_SECONDS) + tenacity.wait_random(0, FIRST_WAIT_SECONDS)
    return min(max(asked, growing(state)), _LONGEST_WAIT_SECONDS)


def _status(address: str, response: aiohttp.ClientResponse) -> Status:
    headers = response.headers
    if response.url.raw_path.endswith("/") and response.content_type == "text/html" and "?" not in address:
        return FOLDER
    is_part = response.status == 206
    size = headers.get("Content-Range", "").rpartition("/")[2] if is_part else headers.get("Content-Length", "")
    version = headers.get("ETag", "").strip('"') or _settled_time(headers)
    if not (size.isdecimal() and version) or headers.get("Content-Encoding", "identity") != "identity":
        return Status(0, "", has_ranges=False)
    return Status(int(size), f"{size},{version}", has_ranges=is_part or headers.get("Accept-Ranges") == "bytes")


def _settled_time(headers: Any) -> str | None:
    """Times are whole seconds, so a file that has just been written may change again under the same one."""
    try:
        age = parsedate_to_datetime(headers["Date"]) - parsedate_to_datetime(headers["Last-Modified"])
    except (KeyError, ValueError, TypeError):
        return None
    return str(headers["Last-Modified"]) if age.total_seconds() > 1 else None
