"""What this process has learnt of remote files and archives since a spec's data was last read."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from pipeline_cli.io.store.store import Store

if TYPE_CHECKING:
    from pipeline_cli.io.locations.archives.base import Archive
    from pipeline_cli.io.locations.remote.background import Task
    from pipeline_cli.io.locations.remote.fetching import Fetcher


class LookupCache:
    """The open archives and the remote listings of one process, so that each is read once."""

    def __init__(self, store: Store) -> None:
        self.store, self.process = store, os.getpid()
        # By address. The result is None where a folder, or nothing, has a name like an archive's.
        self.archives: dict[str, Task[Archive[Any] | None]] = {}
        self._fetcher: Fetcher | None = None
        self._lock = threading.Lock()

    @property
    def fetcher(self) -> Fetcher:
        with self._lock:
            if self._fetcher is None:
                from pipeline_cli.io.locations.remote.fetching import Fetcher

                self._fetcher = Fetcher(self.store, lambda: lookup_cache().fetcher)
            return self._fetcher


_current: LookupCache | None = None
# For each use of `lookups_through` that is under way, the store that was in use before the first of them.
_stores_before: list[Store] = []
_switching = threading.Lock()


def reset_lookup_cache(store: Store) -> None:
    """Forgets every listing. What is fetched or unpacked from now on goes to this store."""
    global _current
    _current = LookupCache(store)


def lookup_cache() -> LookupCache:
    # Connections and locks do not survive a fork.
    if _current is None or _current.process != os.getpid():
        reset_lookup_cache(_current.store if _current else Store.from_environment())
    assert _current is not None
    return _current


@contextlib.contextmanager
def lookups_through(store: Store) -> Iterator[None]:
    """Uses this store for a while. The earlier one comes back when the last thread that does so has finished."""
    with _switching:
        _stores_before.append(_stores_before[0] if _stores_before else lookup_cache().store)
        reset_lookup_cache(store)
    try:
        yield
    finally:
        with _switching:
            before = _stores_before.pop()
            if not _stores_before:
                reset_lookup_cache(before)
