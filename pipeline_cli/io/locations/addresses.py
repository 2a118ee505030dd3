"""Addresses as text. Nothing here makes a request."""

from __future__ import annotations

import itertools
import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from urllib.parse import unquote, urlsplit

from pipeline_cli.core.accents import as_on_disk
from pipeline_cli.io.locations.signatures import without_secrets

_SCHEME = re.compile(r"[a-zA-Z][a-zA-Z0-9+]+://")
_ARCHIVE = re.compile(r"\.(zip|tar(\.(gz|bz2|xz|zst))?|tgz|tbz2?|txz|tzst)(\?[^/]*=[^/]*)?(?=/|$)", re.IGNORECASE)
# The ways to ask a bucket for one version of an object.
_S3_VERSION = re.compile(r"\?(?:[^?/]*&)?(versionId=[^&/]+)(?:&[^/]*)?")
_GCS_VERSION = re.compile(r"\?(?:[^?/]*&)?generation=(\d+)(?:&[^/]*)?|#(\d+)(?=/|$)")
_VERSION = re.compile(r"\?(versionId|generation)=[^?]+$")
COMPRESSIONS = (".gz", ".bz2", ".xz", ".zst")


def is_remote(address: str) -> bool:
    return "://" in address and _SCHEME.match(address) is not None and not address.startswith("file://")


def is_web(address: str) -> bool:
    return address.startswith(("http://", "https://"))


def absolute(address: str, folder: str = "") -> str:
    """The form in which an address that a user wrote is kept and shown."""
    if is_remote(address):
        return _tidied(address)
    if address.startswith("file://"):
        address = unquote(urlsplit(address).path)
    return as_on_disk(os.path.abspath(os.path.join(folder, os.path.expanduser(address))))


def _tidied(address: str) -> str:
    scheme, _, rest = address.partition("://")
    address = f"{scheme.lower()}://{rest}"
    if is_web(address):
        path = re.split("[?#]", address)[0]
        address = without_secrets(address, min(archives_above(path + "/"), key=len, default=None))
    elif address.startswith(("s3://", "s3a://")) and (found := _S3_VERSION.search(address)):
        address = _with_version(address.replace(found[0], "", 1), found[1])
    elif address.startswith(("gs://", "gcs://")) and (found := _GCS_VERSION.search(address)):
        address = _with_version(address[: found.start()] + address[found.end() :], f"generation={found[1] or found[2]}")
    return address.rstrip("/")


def _with_version(address: str, parameter: str) -> str:
    """The version follows the object's name, which for a member of an archive is the archive's."""
    end = len(min(archives_above(address), key=len, default=address))
    return f"{address[:end]}?{parameter}{address[end:]}"


def is_versioned(address: str) -> bool:
    """Whether it names one version of an object in a bucket."""
    return "?" in address and is_remote(address) and not is_web(address) and _VERSION.search(address) is not None


def joined(folder: str | None, name: str) -> str:
    """The file that a table's cell names."""
    if name.startswith("/"):
        return as_on_disk(name)
    if _SCHEME.match(name):
        return absolute(name)
    if not (folder and is_remote(folder)):
        return as_on_disk(os.path.join(folder, name) if folder else name)
    origin, path = split_origin(folder)
    path = f"{path}/{as_in_address(origin, name)}"
    if is_web(origin) or "//" not in path:
        return origin + posixpath.normpath(path).rstrip("/")
    # In a bucket, `a//b` and `a/b` are two keys.
    names: list[str] = []
    for part in key_parts(path[1:].rstrip("/")):
        if part.lstrip("/") == posixpath.pardir:
            names = names[:-1]
        elif part.lstrip("/") != posixpath.curdir:
            names.append(part)
    return "/".join([origin, *names])


def key_parts(key: str) -> list[str]:
    """The names in a bucket's key. Where slashes are doubled, the extra ones begin the next name."""
    return re.split("(?<=[^/])/", key)


def child(folder: str, name: str) -> str:
    """The address of a name in a folder's listing. In a bucket, the name of the key `folder//a` is `/a`."""
    return f"{folder}/{name}" if is_remote(folder) else os.path.join(folder, name)


def as_in_address(folder: str, name: str) -> str:
    """A file's name may hold characters that mean something else on the web. All others are escaped when it is sent."""
    if not is_web(folder):
        return name
    return re.sub(r"%(?![0-9A-Fa-f]{2})|[?#]", lambda match: f"%{ord(match[0]):X}", name)


def split_origin(address: str) -> tuple[str, str]:
    """A remote address's scheme with its bucket or host, and the rest."""
    end = address.find("/", address.index("://") + 3)
    return (address, "") if end < 0 else (address[:end], address[end:])


def parent(address: str) -> str:
    """A root is its own parent."""
    if not is_remote(address):
        return os.path.dirname(address)
    origin, path = split_origin(address)
    return origin + path.rpartition("/")[0].rstrip("/")


def parents(address: str) -> Iterator[str]:
    while (above := parent(address)) != address:
        yield above
        address = above


def common_folder(files: Sequence[str]) -> str:
    """Empty if they lie in different buckets, or only some in one."""
    paths = [folder.split("/") for folder in set(map(parent, files))]
    levels = itertools.takewhile(lambda names: len(set(names)) == 1, zip(*paths, strict=False))
    shared = [names[0] for names in levels]
    if shared == [""]:
        return "/"
    folder = "/".join(shared)
    return "" if folder.endswith(":/") else folder


def relative(address: str, folder: str) -> str:
    if not folder:
        return address
    if is_remote(address) or is_remote(folder):
        return address[len(folder) :].lstrip("/") if address.startswith(f"{folder}/") else address
    return os.path.relpath(address, folder)


def file_stem(address: str) -> str:
    return os.path.splitext(file_name(address))[0]


def file_name(address: str) -> str:
    name = os.path.basename(address)
    return name.partition("?")[0] if is_web(address) or is_versioned(address) else name


def compression_of(address: str) -> str | None:
    suffix = os.path.splitext(file_name(address))[1].lower()
    return suffix if suffix in COMPRESSIONS else None


def plain_name(address: str) -> str:
    """The file's name in lower case, with no suffix for its compression."""
    return file_name(address).lower().removesuffix(compression_of(address) or "")


def names_archive(address: str) -> bool:
    return _ARCHIVE.search(file_name(address)) is not None


def archives_above(address: str) -> list[str]:
    """The parents that are named as archives are, the innermost first. A bucket or a host is none."""
    start = len(split_origin(address)[0]) if is_remote(address) else 0
    if address.find(".", start, address.rfind("/")) < 0:
        # This is asked several times of each file, and the pattern is slow.
        return []
    return [address[: match.end()] for match in _ARCHIVE.finditer(address, start) if match.end() < len(address)][::-1]
