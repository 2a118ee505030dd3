"""How libcurl asks S3 for an object, with the endpoint, region, credentials, proxy and certificates of s3fs's client.

botocore takes half as long to sign a request as a photo takes to decode. So it signs only a sample now and then, which
is never sent but shows where and as whom it would ask. libcurl signs the real requests.
"""

from __future__ import annotations

import re
import time
import uuid
from typing import Any, NamedTuple
from urllib.parse import quote

import pycurl  # type: ignore[import-untyped]
from fsspec.asyn import sync

from pipeline_cli.io.locations.remote.transfers import Options, connection_options

# botocore renews credentials minutes before they expire, but only when it is asked for them.
_SECONDS_PER_SAMPLE = 10.0
# No real object has this key.
_SAMPLE_KEY = uuid.uuid4().hex
_SIGNED_REGION = re.compile(r"AWS4-HMAC-SHA256 Credential=.*/([^/]+)/s3/aws4_request,")


class _Sample(NamedTuple):
    # By `time.monotonic`.
    renewal_time: float
    # The web address that a key follows.
    start: str
    connection: Options
    # None if only botocore can sign, as for a directory bucket or a multi-region access point.
    signing: Options | None


class S3Signer:
    """For one driver, and one thread. It makes no request of a bucket."""

    def __init__(self, filesystem: Any) -> None:
        self._filesystem, self._samples = filesystem, dict[str, _Sample]()

    def options(self, address: str) -> Options:
        bucket, key, version = self._filesystem.split_path(address)
        sample = self._samples.get(bucket)
        if not sample or time.monotonic() >= sample.renewal_time:
            sample = self._samples[bucket] = sync(self._filesystem.loop, self._sample, bucket)
        # libcurl signs a path only once it has taken out `.` and `..`, which would name another object.
        if sample.signing is None or "/./" in f"/{key}/" or "/../" in f"/{key}/":
            return sample.connection | {pycurl.URL: self._filesystem.url(address)}
        url = sample.start + quote(key) + (f"?versionId={quote(version, safe='')}" if version else "")
        return sample.connection | sample.signing | {pycurl.URL: url, pycurl.PATH_AS_IS: False}

    async def _sample(self, bucket: str) -> _Sample:
        from botocore.httpsession import get_cert_path  # type: ignore[import-untyped]

        client = await self._filesystem.get_s3(bucket)
        request, session = await _unsent_request(client, bucket), client._endpoint.http_session
        connection = connection_options(
            session._proxy_config.proxy_url_for(request.url), get_cert_path(session._verify)
        )
        if not session._verify:
            connection |= {pycurl.SSL_VERIFYPEER: 0, pycurl.SSL_VERIFYHOST: 0}
        signing: Options | None = None
        if "Authorization" not in request.headers:
            signing = {}
        elif region := _SIGNED_REGION.match(request.headers["Authorization"]):
            credentials = await client._get_credentials().get_frozen_credentials()
            payer = self._filesystem.req_kw.get("RequestPayer")
            headers = {"x-amz-security-token": credentials.token, "x-amz-request-payer": payer}
            signing = {
                pycurl.AWS_SIGV4: f"aws:amz:{region[1]}:s3",
                pycurl.USERNAME: credentials.access_key,
                pycurl.PASSWORD: credentials.secret_key,
                pycurl.HTTPHEADER: [f"{name}: {value}" for name, value in headers.items() if value],
            }
        return _Sample(
            time.monotonic() + _SECONDS_PER_SAMPLE, request.url.removesuffix(_SAMPLE_KEY), connection, signing
        )


class _Withheld(Exception):
    """Carries the sample request out of botocore, once it is signed."""


def _withhold_sample(request: Any, **_: Any) -> None:
    if _SAMPLE_KEY in request.url:
        raise _Withheld(request)


async def _unsent_request(client: Any, bucket: str) -> Any:
    """A presigned link would not do, since it ignores the region that the client has been redirected to."""
    client.meta.events.register_last("request-created.s3", _withhold_sample, unique_id=_SAMPLE_KEY)
    try:
        await client.head_object(Bucket=bucket, Key=_SAMPLE_KEY)
    except _Withheld as withheld:
        return withheld.args[0]
    raise RuntimeError("botocore has sent the sample request")
