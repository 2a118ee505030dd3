"""The settings with which fsspec's drivers are opened."""

from __future__ import annotations

from typing import Any

from pipeline_cli.io.locations.remote import stalls
from pipeline_cli.io.locations.remote.background import IN_FLIGHT

_S3_READS = ("GetObject", "HeadObject", "HeadBucket", "ListObjectsV2")


def open_s3(driver: Any, *, versioned: bool) -> Any:
    import fsspec
    from botocore.exceptions import ConnectTimeoutError, ReadTimeoutError  # type: ignore[import-untyped]

    def stop_at_stall(attempts: int, caught_exception: Exception | None, **_: Any) -> None:
        cannot_connect = isinstance(caught_exception, ConnectTimeoutError) and attempts >= stalls.STALLED_ATTEMPTS
        if cannot_connect or isinstance(caught_exception, ReadTimeoutError):
            raise stalls.Stalled

    settings = fsspec.config.conf.get("s3", {}).get("config_kwargs", {})
    filesystem = driver(
        skip_instance_cache=True,
        # Its cache of listings confuses keys that hold `//`, and pipe keeps its own.
        use_listings_cache=False,
        version_aware=versioned,
        config_kwargs={"max_pool_connections": IN_FLIGHT, "signature_version": "s3v4", **settings},
    )
    # It retries its own retries, and botocore's.
    filesystem.retries = 3
    for operation in _S3_READS:
        filesystem.s3.meta.events.register_first(f"needs-retry.s3.{operation}", stop_at_stall)
    return filesystem


def open_gcs(driver: Any, *, versioned: bool, decodes: bool) -> Any:
    """Without `decodes`, an object with a `Content-Encoding` comes as it is stored, to which its size refers."""
    import aiohttp
    import fsspec

    class Response(aiohttp.ClientResponse):
        async def start(self, connection: Any) -> aiohttp.ClientResponse:
            try:
                return await super().start(connection)
            except aiohttp.ServerTimeoutError:
                raise stalls.Stalled from None

        async def read(self) -> bytes:
            try:
                return await super().read()
            except aiohttp.ServerTimeoutError:
                raise stalls.Stalled from None

    settings = fsspec.config.conf.get("gcs", {})
    # By default it waits for ever.
    timeout = aiohttp.ClientTimeout(sock_connect=stalls.DIRECT_SILENCE_SECONDS, sock_read=stalls.SILENCE_SECONDS)
    return driver(
        skip_instance_cache=True,
        use_listings_cache=False,
        version_aware=versioned,
        requests_timeout=settings.get("requests_timeout", timeout),
        session_kwargs={**settings.get("session_kwargs", {}), "auto_decompress": decodes, "response_class": Response},
    )
