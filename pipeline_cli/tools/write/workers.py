"""Where shards are written: on threads here, or by tasks on a Ray cluster."""

from __future__ import annotations

import contextlib
import functools
import logging
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from pipeline_cli.core.diagnostics import PipeError, refusal
from pipeline_cli.core.threads import thread_count
from pipeline_cli.core.wording import error_text, install_hint
from pipeline_cli.io.locations.addresses import is_remote
from pipeline_cli.io.locations.lookup_cache import lookup_cache, reset_lookup_cache
from pipeline_cli.tools.write.shard import Job, UnreadFile, write_shard

# More would only wait for the disk or for each other, while each holds a shard's records.
_MOST_THREADS = 4
# How often Ray starts a task again after its worker or its machine has died.
_RETRIES = 5
_WRITE_AGAIN = "Run this again, which keeps the shards that are whole."


class Workers(NamedTuple):
    """Whatever runs `write_shard`."""

    # Starts it with these arguments. What it returns waits for the result, and raises PipeError or OSError.
    start: Callable[[Job, str, str], Callable[[], list[UnreadFile]]]
    # How many shards are worth having under way now.
    capacity: Callable[[], int]


@contextlib.contextmanager
def local_threads(copies_files: bool) -> Iterator[Workers]:
    """Threads that copy files often wait for the disk, so a core then has two."""
    count = min(max(thread_count(), 1) * (2 if copies_files else 1), _MOST_THREADS)
    pool = ThreadPoolExecutor(count, "pipe-write")
    try:
        yield Workers(lambda *arguments: pool.submit(write_shard, *arguments).result, lambda: count)
    finally:
        pool.shutdown(cancel_futures=True)


@contextlib.contextmanager
def ray_cluster(address: str) -> Iterator[Workers]:
    """Joins a cluster that is running. Its machines need pipe, and must reach the files and the output."""
    if address in ("", "local"):
        # Ray would start servers that listen on every interface, to do what threads do here.
        hint = "Leave --ray out to write on this machine, or start a cluster with `ray start --head`."
        raise refusal("invalid-value", "--ray needs the address of a running cluster, or `auto`", hint=hint)
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        import ray
    except ImportError:
        raise refusal("missing-library", "--ray needs Ray", hint=install_hint("ray")) from None
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except Exception as error:
        # Ray has no one kind of error for an address that is wrong, silent or of another version.
        raise refusal("no-cluster", f"Ray at {address} cannot be joined: {_first_line(error)}") from None
    task = ray.remote(max_retries=_RETRIES)(_write_on_worker)

    def result(reference: Any) -> list[UnreadFile]:
        try:
            found = ray.get(reference)
        except ray.exceptions.RayError as error:
            message = f"Ray could not write a shard: {_first_line(getattr(error, 'cause', None) or error)}"
            hint = f"Each machine needs this release of pipe. {_WRITE_AGAIN}"
            raise refusal("worker-failed", message, hint=hint) from None
        if isinstance(found, Exception):
            raise found
        return list(found)

    def start(job: Job, folder: str, name: str) -> Callable[[], list[UnreadFile]]:
        return functools.partial(result, task.remote(job, folder, name))

    try:
        # One more than can run keeps each worker busy, and asks a cluster that scales for another.
        yield Workers(start, lambda: int(ray.cluster_resources().get("CPU", 0)) + 1)
    finally:
        ray.shutdown()


def _write_on_worker(job: Job, folder: str, name: str) -> list[UnreadFile] | PipeError | OSError:
    """Errors are returned, since Ray would wrap them in its own."""
    # A worker outlives a write, and must not remember the listings of an earlier one.
    reset_lookup_cache(lookup_cache().store)
    if not (is_remote(folder) or os.path.isdir(folder)):
        hint = "Write to a bucket, or to a file system that all machines share."
        return refusal("worker-failed", "a worker of Ray's does not have this folder", folder, hint=hint)
    try:
        return write_shard(job, folder, name)
    except (PipeError, OSError) as error:
        return error


def _first_line(error: BaseException) -> str:
    return error_text(error).strip().partition("\n")[0] or type(error).__name__
