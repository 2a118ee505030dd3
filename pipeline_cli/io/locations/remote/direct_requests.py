"""A first try at each piece, by one plain request each and with no thread of its own.

A thread that waits, and botocore's work on a request, each cost more than decoding a photo does, and s3fs does not
tell which version it gave. Whatever fails here is left to the usual way, which retries and explains.
"""

from __future__ import annotations

import functools
import hashlib
import os
import ssl
import time
import urllib.request
from collections import Counter
from collections.abc import Callable
from typing import cast

import pycurl  # type: ignore[import-untyped]
from yarl import URL

from pipeline_cli.io.locations.addresses import is_web, split_origin
from pipeline_cli.io.locations.contents import Status
from pipeline_cli.io.locations.remote import web
from pipeline_cli.io.locations.remote.listings import Listings
from pipeline_cli.io.locations.remote.providers import Provider
from pipeline_cli.io.locations.remote.s3_signing import S3Signer
from pipeline_cli.io.locations.remote.transfers import Options, Transfer, connection_options

# A bucket may need more of a request than is sent here, and a server may be throttling.
_MOST_FAILURES_IN_A_ROW = 16
# For how long such a server is left to the usual way.
_PAUSE_SECONDS = 60.0


class DirectRequests:
    """Fetches pieces from S3 and the web by libcurl, which is the fast path."""

    def __init__(self, listings: Listings, most_bytes: int) -> None:
        self._listings, self._most_bytes = listings, most_bytes
        # By origin.
        self._failures, self._paused_until = Counter[str](), dict[str, float]()
        # By the driver whose requests they sign.
        self._signer, self._web_options = functools.cache(S3Signer), functools.cache(_web_options)

    def begin(self, address: str, part: range, done: Callable[[tuple[Status, bytes] | None], None]) -> Transfer | None:
        """None if it is not worth a try. Otherwise `done` is given the part, or None. An empty range is all of it."""
        origin = split_origin(address)[0]
        if time.monotonic() < self._paused_until.get(origin, 0):
            return None

        def on_end(transfer: Transfer) -> None:
            self._failures[origin] = 0 if transfer.code or transfer.is_too_large else self._failures[origin] + 1
            if self._failures[origin] >= _MOST_FAILURES_IN_A_ROW:
                self._paused_until[origin] = time.monotonic() + _PAUSE_SECONDS
            done(_content(transfer, part))

        return Transfer(address, functools.partial(self._options, address, part), on_end).start()

    def _options(self, address: str, part: range) -> Options:
        origin = split_origin(address)[0]
        if time.monotonic() < self._paused_until.get(origin, 0):
            raise ConnectionError("the server has failed since this request was queued")
        if is_web(address):
            options = self._web_options(origin) | {pycurl.URL: str(web.url_to_send(address))}
        else:
            options = self._signer(cast(Provider, self._listings.provider(address)).driver(address)).options(address)
        if part:
            options[pycurl.RANGE] = f"{part.start}-{part.stop - 1}"
        return options | {pycurl.MAXFILESIZE_LARGE: self._most_bytes}


def _web_options(origin: str) -> Options:
    """The proxy, certificates and passwords that aiohttp would use."""
    url, proxies, trusted = URL(origin), urllib.request.getproxies(), ssl.get_default_verify_paths()
    proxy = None if urllib.request.proxy_bypass(url.host or "") else proxies.get(url.scheme)
    return connection_options(proxy, trusted.cafile or trusted.capath) | {
        pycurl.HTTPHEADER: ["Accept-Encoding: identity"],
        pycurl.NETRC: pycurl.NETRC_OPTIONAL,
        pycurl.NETRC_FILE: os.fsencode(web.netrc_path()),
        # Another host may need another proxy.
        pycurl.FOLLOWLOCATION: not proxies,
        pycurl.MAXREDIRS: web.MOST_REDIRECTS,
        # This keeps cookies from one redirect to the next.
        pycurl.COOKIEFILE: "",
    }


def _content(transfer: Transfer, part: range) -> tuple[Status, bytes] | None:
    """From a bucket come the bytes as they are stored. A web server's must need no decoding."""
    if transfer.code != (206 if part else 200):
        return None
    address, headers, data = transfer.address, transfer.headers(), b"".join(transfer.chunks)
    is_stored, path = not is_web(address), transfer.url.partition("?")[0]
    status = web.status_of_answer(address, path, transfer.code, headers, as_stored=is_stored)
    # Without a length, an answer that was cut short may look whole.
    if status.is_folder or "content-length" not in headers:
        return None
    if is_stored:
        # As a listing would have it.
        return (Status(status.size, status.stamp, encoding=None), data) if "etag" in headers else None
    if web.is_encoded(headers):
        return None
    return status if status.stamp else Status(len(data), hashlib.sha256(data).hexdigest(), has_ranges=False), data
