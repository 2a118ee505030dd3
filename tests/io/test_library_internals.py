"""What `locations` uses of other libraries that they do not promise. Each test fails when one of these moves."""

import asyncio
import tarfile
import zipfile
from io import BytesIO

import fsspec
from fsspec.implementations.http import HTTPFileSystem
from harness import tarred, zipped

from pipeline_cli.io.locations.remote.providers import Provider


def test_an_fsspec_driver_takes_its_options_from_an_address():
    driver = fsspec.get_filesystem_class("ftp")
    assert driver._get_kwargs_from_urls("ftp://127.0.0.1:21/a::b.csv") == {"host": "127.0.0.1", "port": 21}


def test_s3fs_signs_a_link_on_its_event_loop(bucket):
    # Reading would hide a failure here, since it falls back on the slower way.
    provider = Provider(bucket.root)
    loop = HTTPFileSystem(skip_instance_cache=True).loop
    link = asyncio.run_coroutine_threadsafe(provider.link(f"{bucket.root}/a.csv"), loop).result(30)
    assert link.startswith(f"{bucket.url}/{bucket.name}/a.csv?") and "X-Amz-Signature=" in link
    assert bucket.requests == []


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
