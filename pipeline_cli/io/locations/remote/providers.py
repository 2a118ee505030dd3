"""Buckets and whatever else fsspec has a driver for. Each library retries in its own way."""

from __future__ import annotations

import contextlib
import errno
import logging
import os
import re
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from pipeline_cli.core.wording import error_text, install_hint
from pipeline_cli.io.locations.addresses import is_versioned, split_origin
from pipeline_cli.io.locations.contents import FOLDER, Status
from pipeline_cli.io.locations.failures import Unreachable, network_failure, no_such_file, unreachable
from pipeline_cli.io.locations.remote import stalls
from pipeline_cli.io.locations.remote.drivers import open_gcs, open_s3

_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs", "hf": "hf", "http": "http", "https": "http"}
_CREDENTIAL_HINTS = {
    "s3": "Check AWS_PROFILE or AWS_ACCESS_KEY_ID. For a public bucket, set FSSPEC_S3_ANON=true.",
    "gcs": "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS.",
    "hf": "Run `hf auth login`, or set HF_TOKEN.",
}
# The first of these that a driver gives tells an object's version.
_VERSION_KEYS = ("generation", "ETag", "etag", "blob_id", "mtime", "LastModified", "last_modified", "modify", "created")
_NULL_HANDLER = logging.NullHandler()
_EXPIRED = re.compile(r"expired", re.IGNORECASE)
_REFUSED = re.compile(r"\b40[13]\b|forbidden|credential|access denied|unauthori[sz]ed|\bgated", re.IGNORECASE)
Result = TypeVar("Result")


def missing_extra(address: str, error: Exception) -> Unreachable:
    scheme = address.partition("://")[0]
    if extra := _EXTRAS.get(scheme):
        return unreachable("missing-library", f"{scheme}:// needs another library", address, install_hint(extra))
    hint = install_hint("http") if getattr(error, "name", None) == "fsspec" else None
    return unreachable("missing-library", f"{scheme}:// cannot be read: {error}", address, hint)


def _without_names(cause: str, address: str) -> str:
    """A file may be called expired.csv, or part-401."""
    return re.sub(r"\S+://\S+", "", cause).replace(split_origin(address)[1].lstrip("/") or "\0", "")


def refused(address: str, cause: object, hint: str | None) -> Unreachable:
    has_expired = _EXPIRED.search(_without_names(str(cause), address))
    what = "the credentials have expired" if has_expired else "access was refused"
    return unreachable("access-denied", f"{what}: {cause}", address, hint)


class Provider:
    """Each method raises FileNotFoundError or Unreachable, and nothing else."""

    def __init__(self, address: str) -> None:
        self._scheme = address.partition("://")[0]
        self._extra = _EXTRAS.get(self._scheme, "")
        try:
            import fsspec

            driver = fsspec.get_filesystem_class(self._scheme)
        except (ImportError, ValueError) as error:
            raise missing_extra(address, error) from None
        # gcsfs logs each failure with its traceback, which Python prints if nothing handles it.
        logging.getLogger("gcsfs").addHandler(_NULL_HANDLER)
        self._driver, self._first_address, self._lock = driver, address, threading.Lock()
        # By whether it takes versions, and whether it undoes a `Content-Encoding`.
        self._filesystems: dict[tuple[bool, bool], Any] = {}
        self._existing_buckets: set[str] = set()
        self._ask(address, lambda filesystem: None)
        # Once it has, the credentials are known to work, and botocore has found the bucket's region.
        self.has_answered = False

    def _filesystem(self, *, versioned: bool = False, decodes: bool = True) -> Any:
        """A driver that takes versions also lists by version, which needs other rights, so it is one of its own."""
        with self._lock:
            if (kind := (versioned, decodes)) not in self._filesystems:
                if self._extra == "s3":
                    self._filesystems[kind] = open_s3(self._driver, versioned=versioned)
                elif self._extra == "gcs":
                    self._filesystems[kind] = open_gcs(self._driver, versioned=versioned, decodes=decodes)
                else:
                    # The public `url_to_fs` would take a "::" in a file's name for a chain of addresses.
                    options = self._driver._get_kwargs_from_urls(self._first_address)
                    self._filesystems[kind] = self._driver(skip_instance_cache=True, **options)
            return self._filesystems[kind]

    def _ask(self, address: str, request: Callable[[Any], Result], *, decodes: bool = True) -> Result:
        """Makes a request through the driver that suits the address, and again if its server goes silent."""
        with stalls.awaiting(address), self._translated(address):
            filesystem = self._filesystem(versioned=is_versioned(address), decodes=decodes)
            for _ in range(stalls.STALLED_ATTEMPTS):
                with contextlib.suppress(stalls.Stalled):
                    result = request(filesystem)
                    self.has_answered = True
                    return result
            raise TimeoutError

    def status(self, address: str) -> Status:
        def request(filesystem: Any) -> Status:
            filesystem.invalidate_cache(address)
            return self._status(filesystem.info(address))

        return self._ask(address, request)

    def encoding(self, address: str) -> str:
        """The `Content-Encoding` of an object in S3, which neither a listing nor s3fs tells."""

        def request(filesystem: Any) -> str:
            bucket, key, version = filesystem.split_path(address)
            options = {"VersionId": version} if version else {}
            head = filesystem.call_s3("head_object", filesystem.req_kw, Bucket=bucket, Key=key, **options)
            return str(head.get("ContentEncoding", ""))

        return self._ask(address, request)

    def entries(self, folder: str, *, deep: bool) -> dict[str, Status]:
        """By their paths from the folder. Even with `deep`, it may give only the first level."""
        from fsspec.core import strip_protocol

        with self._translated(folder):
            top = strip_protocol(folder).strip("/") + "/"
        found = self._ask(folder, lambda filesystem: self._listing(filesystem, folder, top, deep))
        names = {info["name"].lstrip("/"): info for info in found}
        return {
            name[len(top) :].rstrip("/"): FOLDER if name.endswith("/") else self._status(info)
            for name, info in names.items()
            if name.startswith(top) and name[len(top) :].strip("/")
        }

    def _listing(self, filesystem: Any, folder: str, top: str, deep: bool) -> list[dict[str, Any]]:
        is_bucket, (bucket, key) = self._extra in ("s3", "gcs"), split_origin(folder)
        if is_bucket and key.startswith("//"):
            # Asked in the usual way, the drivers drop a slash at the start of a key.
            return list(filesystem.find(bucket, prefix=f"{key[1:]}/", detail=True).values())
        # Other drivers walk folder by folder, and leave out those that fail.
        if deep and self._extra:
            return list(filesystem.find(folder, detail=True).values())
        found = list(filesystem.ls(folder, detail=True))
        if is_bucket and any(it["type"] == "directory" and it["name"].strip("/") + "/" == top for it in found):
            # Keys that go on with a second slash show only as a folder with no name.
            found += filesystem.find(folder, prefix="/", detail=True).values()
        return found

    def read(self, address: str, status: Status, start: int, end: int) -> bytes:
        """A range of the bytes as they are stored."""
        data = self._ask(address, lambda it: it.cat_file(address, start=start, end=end), decodes=not status.encoding)
        # A server may ignore the range of an object that has an encoding.
        return bytes(data[start:end] if status.encoding and len(data) == status.size else data)

    def driver(self, address: str) -> Any:
        """The fsspec filesystem that reads it. Unlike the other methods, this raises the library's own errors."""
        return self._filesystem(versioned=is_versioned(address))

    def write(self, path: str, address: str) -> None:
        with self._translated(address):
            if not self._extra:
                self._filesystem().makedirs(address.rpartition("/")[0], exist_ok=True)
            self._filesystem().put_file(path, address)

    def copy(self, address: str, target: str) -> None:
        """Within one bucket, so that no byte passes through this machine."""
        with self._translated(address):
            self._filesystem().cp_file(address, target)

    def delete(self, address: str) -> None:
        with self._translated(address):
            self._filesystem().rm_file(address)

    def _status(self, info: dict[str, Any]) -> Status:
        if info["type"] == "directory":
            return FOLDER
        version = next((str(info[key]).strip('"') for key in _VERSION_KEYS if info.get(key)), "")
        encoding = None if self._extra == "s3" else info.get("contentEncoding") or ""
        return Status(int(info["size"]), f"{info['size']},{version}", encoding=encoding)

    @contextlib.contextmanager
    def _translated(self, address: str) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError as error:
            self._check_bucket(address, error)
            raise no_such_file(address) from None
        except (TimeoutError, stalls.Stalled):
            raise network_failure(stalls.STALLED, address) from None
        except Exception as error:
            # The drivers share no kinds of error.
            cause = error_text(error) or type(error).__name__
            words = _without_names(cause, address)
            if isinstance(error, PermissionError) or _REFUSED.search(words) or _EXPIRED.search(words):
                raise refused(address, cause, _CREDENTIAL_HINTS.get(self._extra)) from None
            if getattr(error, "errno", None) == errno.EINVAL and "Bad Request" in cause:
                # An answer to HEAD has no body, so S3 does not say more.
                if is_versioned(address):
                    raise refused(address, "the version is not valid, or the credentials are too old", None) from None
                raise refused(address, "they may have expired", _CREDENTIAL_HINTS["s3"]) from None
            raise network_failure(cause, address) from None

    def _check_bucket(self, address: str, error: FileNotFoundError) -> None:
        """Or else every file in a missing bucket would pass for one bad record."""
        if self._extra == "hf" and re.search(r"\((repository|revision|invalid)", str(error)):
            raise unreachable("no-bucket", "there is no such repository or revision", address, _CREDENTIAL_HINTS["hf"])
        bucket = split_origin(address)[0]
        if self._extra in ("s3", "gcs") and bucket not in self._existing_buckets:
            try:
                self._filesystem().info(bucket)
            except FileNotFoundError:
                message = f"there is no bucket '{os.path.basename(bucket)}'"
                raise unreachable("no-bucket", message, address, "Check its name, and the endpoint.") from None
            except Exception as other:
                # One may be allowed to read objects, and not to look at their bucket.
                if not (isinstance(other, PermissionError) or _REFUSED.search(str(other))):
                    raise network_failure(other, address) from None
            self._existing_buckets.add(bucket)
