"""libcurl asks as botocore and aiohttp would. A failure would only make reading slow, so each test sees who asked."""

import base64
import json
import ssl
from datetime import UTC, datetime, timedelta
from urllib.parse import quote

import fsspec
import pytest
import servers
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from servers import Reply
from werkzeug.serving import make_ssl_devcert

from pipeline_cli.io.locations.access import expect, read_bytes, read_start, stamps_of
from pipeline_cli.io.locations.failures import Unreachable
from pipeline_cli.io.locations.lookup_cache import reset_lookup_cache
from pipeline_cli.io.locations.remote import direct_requests, fetching, s3_signing
from pipeline_cli.io.store.store import Store


@pytest.fixture(autouse=True)
def new_run(project):
    def begin():
        reset_lookup_cache(Store.from_environment())

    begin()
    return begin


def is_direct(request):
    return "curl" in request.headers.get("User-Agent", "").lower()


def read_directly(server, address):
    """Returns the one request that it took."""
    stamps_of([address])
    expect([address])
    assert read_bytes(address) == b"1"
    [request] = server.fetched()
    assert is_direct(request)
    return request


def assert_signed(server, request, credentials, region="us-east-1"):
    given = request.headers["Authorization"]
    names = given.partition("SignedHeaders=")[2].partition(",")[0].split(";")
    assert {"host", *(it.lower() for it in request.headers if it.lower().startswith("x-amz-"))} <= set(names)
    copy = AWSRequest("GET", f"{server.url}{request.path}?{request.query}", {it: request.headers[it] for it in names})
    copy.context["timestamp"] = request.headers["X-Amz-Date"]
    signer = S3SigV4Auth(credentials, "s3", region)
    signature = signer.signature(signer.string_to_sign(copy, signer.canonical_request(copy)), copy)
    assert given.endswith(f"Signature={signature}") and f"Credential={signer.scope(copy)}," in given
    assert request.headers["X-Amz-Security-Token"] == credentials.token


def test_odd_keys_versions_and_ranges_are_signed_as_botocore_signs_them(bucket, monkeypatch):
    credentials = Credentials("the-key-id", "a:b/c+%41", "to/ken+=")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", credentials.secret_key)
    monkeypatch.setenv("AWS_SESSION_TOKEN", credentials.token)
    monkeypatch.setitem(fsspec.config.conf, "s3", {"requester_pays": True})
    for key in ("a b+c%20~*(d)=&#.bin", "caf\u00e9/\u732b", "a//b"):
        request = read_directly(bucket, bucket.put(key, "1"))
        assert request.path == f"/{bucket.name}/{quote(key)}" and request.headers["X-Amz-Request-Payer"] == "requester"
        assert_signed(bucket, request, credentials)
    bucket.keep_versions()
    old, new = bucket.put("v", "1"), bucket.put("v", "22")
    assert_signed(bucket, read_directly(bucket, old), credentials)
    assert read_start(new, 1) == b"2"
    assert_signed(bucket, bucket.fetched()[0], credentials)


def test_dots_in_a_key_are_sent_as_they_are(bucket):
    bucket.fault = lambda it: Reply(200, b"1" if "/a/../" in it.path else b"2", {"ETag": "same"})
    assert "X-Amz-Signature=" in read_directly(bucket, f"{bucket.root}/a/../b").query


def test_a_public_bucket_is_asked_without_credentials(bucket, monkeypatch):
    monkeypatch.setitem(fsspec.config.conf, "s3", {"anon": True})
    bucket.fault = lambda it: Reply(200, b"1", {"ETag": "1"})
    request = read_directly(bucket, f"{bucket.root}/a")
    assert not request.query and "Authorization" not in request.headers


def test_a_profile_gives_the_region_and_credentials_that_are_renewed(project, bucket, monkeypatch):
    for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "DEFAULT_REGION"):
        monkeypatch.delenv(f"AWS_{name}")
    config = project.write("config", "[profile mine]\nregion=eu-west-2\ncredential_process=cat credentials.json")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(config))
    monkeypatch.setenv("AWS_PROFILE", "mine")
    monkeypatch.setattr(s3_signing, "_SECONDS_PER_SAMPLE", 0)
    soon = (datetime.now(UTC) + timedelta(minutes=5)).isoformat()
    for name in "ab":
        given = {"AccessKeyId": f"id-{name}", "SecretAccessKey": f"secret-{name}", "SessionToken": f"token-{name}"}
        project.write("credentials.json", json.dumps({"Version": 1, "Expiration": soon, **given}))
        assert_signed(bucket, read_directly(bucket, bucket.put(name, "1")), Credentials(*given.values()), "eu-west-2")


def test_a_bucket_in_another_region_is_signed_for_there(bucket):
    moved = Reply(301, b"<Error><Code>PermanentRedirect</Code></Error>", {"x-amz-bucket-region": "eu-west-2"})
    bucket.fault = lambda it: None if "/eu-west-2/" in it.headers["Authorization"] else moved
    request = read_directly(bucket, bucket.put("a", "1"))
    assert_signed(bucket, request, Credentials("the-key-id", "the-secret"), "eu-west-2")


@pytest.mark.parametrize("place", ["bucket", "web"])
def test_a_proxy_is_used_unless_the_host_is_excepted(request, monkeypatch, new_run, place):
    server = request.getfixturevalue(place)
    with servers.Proxy(server.server_port) as proxy:
        monkeypatch.setenv("HTTP_PROXY", proxy.url)
        read_directly(proxy, server.put("a", "1"))
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        new_run()
        server.fetched()
        read_directly(server, server.put("b", "1"))
        assert not proxy.requests


def test_only_a_trusted_certificate_is_accepted(bucket, monkeypatch, tmp_path, new_run):
    certificate, key = make_ssl_devcert(str(tmp_path / "server"), cn="localhost")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    server = servers.Files()
    server.socket = context.wrap_socket(server.socket, server_side=True)
    server.url = f"https://localhost:{server.server_port}"
    with server:
        with pytest.raises(Unreachable, match="certificate"):
            read_bytes(server.put("a", "1"))
        assert not server.requests
        server.put("data/a", "1")
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        monkeypatch.setenv("AWS_CA_BUNDLE", certificate)
        read_directly(server, "s3://data/a")
        monkeypatch.setenv("SSL_CERT_FILE", certificate)
        new_run()
        assert read_bytes(server.put("b", "1")) == b"1" and list(map(is_direct, server.fetched())) == [True]


def test_a_password_comes_from_netrc_and_does_not_follow_a_redirect(project, web, monkeypatch):
    monkeypatch.setenv("NETRC", str(project.write("netrc", "machine 127.0.0.1 login me password hush\n")))
    elsewhere = web.put("b", "1").replace("127.0.0.1", "localhost")
    web.fail("/a", Reply(302, headers={"Location": elsewhere}))
    assert read_bytes(f"{web.url}/a") == b"1"
    passwords = [it.headers["Authorization"] for it in web.fetched() if is_direct(it)]
    assert passwords == [f"Basic {base64.b64encode(b'me:hush').decode()}", None]


@pytest.mark.parametrize("size", [1, 2**13])
def test_only_a_later_run_needs_a_listing_of_named_objects(bucket, monkeypatch, new_run, size):
    monkeypatch.setattr(fetching, "PIECE_BYTES", 2**12)
    contents = [b"%d" % number * size for number in range(4)]
    addresses = [bucket.put(f"in/a/folder/{number}", content) for number, content in enumerate(contents)]
    read_bytes(bucket.put("list.csv", "path"))
    expect(addresses)
    assert list(map(read_bytes, addresses)) == contents
    stamps = stamps_of(addresses)
    assert not [it for it in bucket.requests if "list-type" in it.query]
    bucket.requests.clear()
    new_run()
    read_bytes(f"{bucket.root}/list.csv")
    expect(addresses)
    assert list(map(read_bytes, addresses)) == contents and stamps_of(addresses) == stamps
    assert not [it for it in bucket.requests if "/folder/" in it.path]


@pytest.mark.parametrize(("pause", "expected"), [(60, 2), (0, 4)])
def test_a_server_that_keeps_failing_is_left_to_the_usual_way_for_a_while(web, monkeypatch, pause, expected):
    monkeypatch.setattr(direct_requests, "_MOST_FAILURES_IN_A_ROW", 2)
    monkeypatch.setattr(direct_requests, "_PAUSE_SECONDS", pause)
    web.fault = lambda it: Reply(503) if is_direct(it) else None
    assert [read_bytes(web.put(name, name)) for name in "abcd"] == [b"a", b"b", b"c", b"d"]
    assert sum(map(is_direct, web.requests)) == expected
