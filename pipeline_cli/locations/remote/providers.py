"""Buckets and whatever else fsspec has a driver for. Each library retries in its own way."""

from __future__ import annotations

import contextlib
import errno
import logging
import os
import re
from collections.abc import Iterator
from typing import Any

from pipeline_cli.locations.addresses import split_origin
from pipeline_cli.locations.contents import FOLDER, Status
from pipeline_cli.locations.failures import Unreachable, network_failure, no_such_file, unreachable
from pipeline_cli.locations.remote.background import IN_FLIGHT
from pipeline_cli.wording import error_text, install_hint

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
        # The public `url_to_fs` would take a "::" in a file's name for a chain of addresses.
        options = driver._get_kwargs_from_urls(address)
        if self._extra == "s3":
            settings = fsspec.config.conf.get("s3", {}).get("config_kwargs", {})
            options["config_kwargs"] = {"max_pool_connections": IN_FLIGHT, "signature_version": "s3v4", **settings}
        # gcsfs logs each failure with its traceback, which Python prints if nothing handles it.
        logging.getLogger("gcsfs").addHandler(_NULL_HANDLER)
        with self._translated(address):
            self._filesystem = driver(skip_instance_cache=True, **options)
        if self._extra == "s3":
            # It retries its own retries, and botocore's.
            self._filesystem.retries = 3
        self._existing_buckets: set[str] = set()

    def status(self, address: str) -> Status:
        with self._translated(address):
            self._filesystem.invalidate_cache(address)
            return _status(self._filesystem.info(address))

    def entries(self, folder: str, *, deep: bool) -> dict[str, Status]:
        """By their paths from the folder. Even with `deep`, it may give only the first level."""
        from fsspec.core import strip_protocol

        with self._translated(folder):
            # Other drivers walk folder by folder, and leave out those that fail.
            if deep and self._extra:
                found = list(self._filesystem.find(folder, detail=True).values())
            else:
                found = self._filesystem.ls(folder, detail=True)
            top = strip_protocol(folder).strip("/") + "/"
        names = {info["name"].lstrip("/"): info for info in found}
        return {
            name[len(top) :].rstrip("/"): FOLDER if name.endswith("/") else _status(info)
            for name, info in names.items()
            if name.startswith(top) and name != top
        }

    def read(self, address: str, status: Status, start: int, end: int) -> bytes:
        with self._translated(address):
            return bytes(self._filesystem.cat_file(address, start=start, end=end))

    @property
    def has_links(self) -> bool:
        return self._extra == "s3"

    async def link(self, address: str) -> str:
        """A signed web address for the object. It takes no request."""
        # The public `url` blocks, which the event loop's own thread must not.
        return str(await self._filesystem._url(address))

    def write(self, path: str, address: str) -> None:
        with self._translated(address):
            if not self._extra:
                self._filesystem.makedirs(address.rpartition("/")[0], exist_ok=True)
            self._filesystem.put_file(path, address)

    @contextlib.contextmanager
    def _translated(self, address: str) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError as error:
            self._check_bucket(address, error)
            raise no_such_file(address) from None
        except Exception as error:
            # The drivers share no kinds of error.
            cause = error_text(error) or type(error).__name__
            words = _without_names(cause, address)
            if isinstance(error, PermissionError) or _REFUSED.search(words) or _EXPIRED.search(words):
                raise refused(address, cause, _CREDENTIAL_HINTS.get(self._extra)) from None
            if getattr(error, "errno", None) == errno.EINVAL and "Bad Request" in cause:
                # An answer to HEAD has no body, so S3 does not say more.
                raise refused(address, "they may have expired", _CREDENTIAL_HINTS["s3"]) from None
            raise network_failure(cause, address) from None

    def _check_bucket(self, address: str, error: FileNotFoundError) -> None:
        """Or else every file in a missing bucket would pass for one bad record."""
        if self._extra == "hf" and re.search(r"\((repository|revision|invalid)", str(error)):
            raise unreachable("no-bucket", "there is no such repository or revision", address, _CREDENTIAL_HINTS["hf"])
        bucket = split_origin(address)[0]
        if self._extra in ("s3", "gcs") and bucket not in self._existing_buckets:
            try:
                self._filesystem.info(bucket)
            except FileNotFoundError:
                message = f"there is no bucket '{os.path.basename(bucket)}'"
                raise unreachable("no-bucket", message, address, "Check its name, and the endpoint.") from None
            except Exception as other:
                # One may be allowed to read objects, and not to look at their bucket.
                if not (isinstance(other, PermissionError) or _REFUSED.search(str(other))):
                    raise network_failure(other, address) from None
            self._existing_buckets.add(bucket)


def _status(info: dict[str, Any]) -> Status:
    if info["type"] == "directory":
        return FOLDER
    version = next((str(info[key]).strip('"') for key in _VERSION_KEYS if info.get(key)), "")
    return Status(int(info["size"]), f"{info['size']},{version}")
