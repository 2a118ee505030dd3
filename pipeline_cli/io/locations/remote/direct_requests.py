"""A first try at each piece, by one plain request each and with no thread of its own.

A thread that waits, and botocore's work on a request, each cost more than decoding a photo does, and s3fs does not
tell which version it gave. Whatever fails here is left to the usual way, which retries and explains.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future

from pipeline_cli.io.locations.addresses import is_web, split_origin
from pipeline_cli.io.locations.contents import Status
from pipeline_cli.io.locations.remote.listings import Listings
from pipeline_cli.io.locations.remote.providers import Provider

# In place of a range, asks for all of a file.
WHOLE_FILE = range(0)
# A bucket may need more of a request than a link says, and a server may be throttling.
_MOST_FAILURES_IN_A_ROW = 16


class DirectRequests:
    """Fetches small pieces with plain HTTP requests on the event loop, which is the fast path."""

    def __init__(self, listings: Listings, most_bytes: int) -> None:
        self._listings, self._most_bytes, self._failures = listings, most_bytes, Counter[str]()

    def begin(
        self, address: str, part: range, done: Callable[[tuple[Status, bytes] | None], None]
    ) -> Future[None] | None:
        """None if it is not worth a try. Otherwise `done` will be given the part, or None."""
        provider, origin = self._listings.provider(address), split_origin(address)[0]
        signer = provider if isinstance(provider, Provider) and provider.has_links else None
        if not (signer or is_web(address)) or self._failures[origin] >= _MOST_FAILURES_IN_A_ROW:
            return None
        web = self._listings.web(address)

        async def attempt() -> None:
            try:
                link = await signer.link(address) if signer else None
                found = await web.try_once(address, link, part, self._most_bytes)
                self._failures[origin] = 0
            except Exception:
                found = None
                self._failures[origin] += 1
            done(found)

        return web.soon(attempt())
