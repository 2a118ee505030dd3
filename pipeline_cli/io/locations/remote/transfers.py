"""Many GET requests at once on one thread, by libcurl, which sends, signs and decrypts without the GIL."""

from __future__ import annotations

import atexit
import contextlib
import functools
import os
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any

import pycurl  # type: ignore[import-untyped]

from pipeline_cli.io.locations.remote import stalls

# With 50 ms to each answer, enough for 2,500 files a second.
_MOST_AT_ONCE = 128
# The thread sleeps between its rounds, the longer the more requests are under way. To wake for each packet would
# double a request's cost, since the decoders clear the processor's caches meanwhile.
_SHORTEST_SLEEP_SECONDS = 0.001
_LONGEST_SLEEP_SECONDS = 0.006
# With nothing to do for this long, the thread closes its connections and ends.
_IDLE_SECONDS = 10.0
# How often the requests are looked at, within the time for which a server may be silent.
_CHECKS_PER_SILENCE = 10
# The longest that an exit waits for the thread, which may itself be waiting for credentials.
_SECONDS_TO_STOP = 1.0
_COMMON_OPTIONS = {
    pycurl.PROTOCOLS: pycurl.PROTO_HTTP | pycurl.PROTO_HTTPS,
    # One connection of HTTP/2 for all requests would be slower, and would stall them all at once.
    pycurl.HTTP_VERSION: pycurl.CURL_HTTP_VERSION_1_1,
    # A signature covers the path as it is written, even with `..` in it.
    pycurl.PATH_AS_IS: True,
    pycurl.FAILONERROR: True,
    # Bytes to a system call: enough for most photos.
    pycurl.BUFFERSIZE: 2**18,
    # Whoever gives a proxy has looked at the exceptions.
    pycurl.NOPROXY: "",
}
# libcurl's options, by their numbers.
Options = dict[int, Any]


class Transfer:
    """One request, tried once, and what has come of its answer."""

    def __init__(self, address: str, options: Callable[[], Options], done: Callable[[Transfer], None]) -> None:
        """Both functions are called on the transfers' thread. If `options` raises, the transfer has failed."""
        self.address, self.options, self._done = address, options, done
        # The HTTP status of a whole and successful answer, or else 0.
        self.code = 0
        self.is_too_large = False
        # After any redirects.
        self.url = ""
        self.header_lines: list[bytes] = []
        self.chunks: list[bytes] = []
        self._parts_seen, self._last_progress = -1, 0.0
        # Held until the end. It does the work of an Event at a tenth of the cost.
        self._pending = threading.Lock()

    def start(self) -> Transfer:
        self._pending.acquire()
        _queue(os.getpid()).add(self)
        return self

    def wait(self) -> None:
        with self._pending:
            pass

    def end(self) -> None:
        # Whoever waits finds the work undone, and meets the error itself.
        with contextlib.suppress(Exception):
            self._done(self)
        self.drop()

    def drop(self) -> None:
        """Ends it without a call of `done`."""
        # `done` may refer back to this, and a cycle would keep the answer until the next collection.
        del self._done, self.options, self.chunks
        self._pending.release()

    def headers(self) -> dict[str, str]:
        """Those of the last answer, by their names in lower case."""
        lines = b"".join(self.header_lines).rpartition(b"\nHTTP/")[2].decode(errors="surrogateescape").split("\n")
        return {name.lower(): value.strip() for name, _, value in (line.partition(":") for line in lines[:0:-1])}

    def has_stalled(self, now: float) -> bool:
        if (parts := len(self.header_lines) + len(self.chunks)) != self._parts_seen:
            self._parts_seen, self._last_progress = parts, now
            if parts:
                stalls.note_progress()
        return now - self._last_progress > stalls.DIRECT_SILENCE_SECONDS


class _Queue:
    """The transfers of one process, and a thread that lives while there are any."""

    def __init__(self) -> None:
        self._waiting: deque[Transfer] = deque()
        self._running: dict[pycurl.Curl, Transfer] = {}
        self._watch = stalls.watch_of(os.getpid())
        self._changed, self._is_exiting = threading.Condition(), False
        self._thread: threading.Thread | None = None
        atexit.register(self._stop)

    def add(self, transfer: Transfer) -> None:
        with self._changed:
            self._waiting.append(transfer)
            self._changed.notify()
            if not self._thread:
                self._thread = threading.Thread(target=self._run, name="pipe-transfers", daemon=True)
                self._thread.start()

    def _stop(self) -> None:
        """OpenSSL frees its state as the process exits, which would crash a thread that is still using it."""
        # In a forked process, the thread counts as ended.
        if (thread := self._thread) and thread.is_alive():
            with self._changed:
                self._is_exiting = True
                self._changed.notify()
            thread.join(_SECONDS_TO_STOP)

    def _run(self) -> None:
        multi, next_check = pycurl.CurlMulti(), 0.0
        multi.setopt(pycurl.M_MAXCONNECTS, _MOST_AT_ONCE)
        try:
            while self._await_work():
                while self._waiting and len(self._running) < _MOST_AT_ONCE:
                    self._begin(multi, self._waiting.popleft())
                self._advance(multi)
                if (now := time.monotonic()) >= next_check:
                    next_check = now + stalls.DIRECT_SILENCE_SECONDS / _CHECKS_PER_SILENCE
                    for handle in [it for it, transfer in self._running.items() if transfer.has_stalled(now)]:
                        self._remove(multi, handle).end()
                time.sleep(max(_SHORTEST_SLEEP_SECONDS, _LONGEST_SLEEP_SECONDS * len(self._running) / _MOST_AT_ONCE))
        finally:
            with self._changed:
                self._waiting.extend(self._remove(multi, handle) for handle in list(self._running))
                while self._waiting:
                    self._waiting.pop().drop()
                multi.close()
                self._thread = None

    def _await_work(self) -> bool:
        """Returns whether the thread goes on."""
        with self._changed:
            self._changed.wait_for(lambda: self._running or self._waiting or self._is_exiting, _IDLE_SECONDS)
            return bool(self._running or self._waiting) and not self._is_exiting

    def _begin(self, multi: pycurl.CurlMulti, transfer: Transfer) -> None:
        self._watch.add(transfer, transfer.address)
        try:
            handle = pycurl.Curl()
            for option, value in (_COMMON_OPTIONS | transfer.options()).items():
                handle.setopt(option, value)
            handle.setopt(pycurl.HEADERFUNCTION, transfer.header_lines.append)
            handle.setopt(pycurl.WRITEFUNCTION, transfer.chunks.append)
            multi.add_handle(handle)
        except Exception:
            self._watch.remove(transfer)
            transfer.end()
        else:
            self._running[handle] = transfer

    def _advance(self, multi: pycurl.CurlMulti) -> None:
        multi.perform()
        _, succeeded, failed = multi.info_read()
        if succeeded:
            stalls.note_progress()
        for handle in succeeded:
            transfer = self._running[handle]
            transfer.code = handle.getinfo(pycurl.RESPONSE_CODE)
            transfer.url = handle.getinfo(pycurl.EFFECTIVE_URL)
            self._remove(multi, handle).end()
        for handle, error, _ in failed:
            self._running[handle].is_too_large = error == pycurl.E_FILESIZE_EXCEEDED
            self._remove(multi, handle).end()

    def _remove(self, multi: pycurl.CurlMulti, handle: pycurl.Curl) -> Transfer:
        transfer = self._running.pop(handle)
        multi.remove_handle(handle)
        handle.close()
        self._watch.remove(transfer)
        return transfer


@functools.cache
def _queue(process: int) -> _Queue:
    """The process's id is only the cache's key, since threads and connections do not survive a fork."""
    return _Queue()


def connection_options(proxy: str | None, authorities: str | None) -> Options:
    """`authorities` is a file or folder of the certificates to trust, in place of libcurl's own."""
    options: Options = {pycurl.PROXY: proxy or ""}
    if authorities and os.path.isdir(authorities):
        options |= {pycurl.CAPATH: os.fsencode(authorities), pycurl.CAINFO: None}
    elif authorities:
        # Beside a folder, the file would be parsed anew for each connection.
        options |= {pycurl.CAINFO: os.fsencode(authorities), pycurl.CAPATH: None}
    return options
