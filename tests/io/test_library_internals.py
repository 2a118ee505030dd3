"""What `locations` uses of other libraries that they do not promise. Each test fails when one of these moves."""

import tarfile
import zipfile
from io import BytesIO

import fsspec
import pytest
from harness import tarred, zipped


def test_an_fsspec_driver_takes_its_options_from_an_address():
    driver = fsspec.get_filesystem_class("ftp")
    assert driver._get_kwargs_from_urls("ftp://127.0.0.1:21/a::b.csv") == {"host": "127.0.0.1", "port": 21}


@pytest.mark.usefixtures("bucket")
def test_the_client_of_s3fs_tells_its_credentials_proxy_and_certificates():
    options = {"client_kwargs": {"verify": "mine.pem"}, "config_kwargs": {"proxies": {"http": "http://127.0.0.1:2"}}}
    client = fsspec.filesystem("s3", key="id", secret="hush", endpoint_url="http://127.0.0.1:1", **options).s3
    session = client._endpoint.http_session
    assert client._get_credentials().secret_key == "hush" and session._verify == "mine.pem"
    assert session._proxy_config.proxy_url_for("http://127.0.0.1:1/a") == "http://127.0.0.1:2"


def test_zipfile_unpacks_a_member_from_a_stream_of_its_packed_bytes():
    content = zipped({"a.txt": "text" * 100})
    [member] = zipfile.ZipFile(BytesIO(content)).infolist()
    packed = content[content.index(b"a.txt") + len("a.txt") :]
    assert zipfile.ZipExtFile(BytesIO(packed), "r", member).read() == b"text" * 100


def test_tarfile_goes_on_without_its_list_of_members_and_tells_where_they_end():
    with tarfile.open(fileobj=BytesIO(tarred({"a": b"1", "b": b"2"}))) as archive:
        names = []
        while member := archive.next():
            archive.members.clear()
            names.append(member.name)
        assert names == ["a", "b"] and archive.offset == 4 * tarfile.BLOCKSIZE
