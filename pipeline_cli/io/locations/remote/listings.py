"""What is known of remote files and folders. Each question is asked once."""

from __future__ import annotations

import contextlib
import re
import threading
from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING

from pipeline_cli.core.accents import spellings
from pipeline_cli.io.locations.addresses import is_versioned, is_web, key_parts, parent, split_origin
from pipeline_cli.io.locations.contents import FOLDER, Status
from pipeline_cli.io.locations.failures import Unreachable
from pipeline_cli.io.locations.remote.background import in_parallel
from pipeline_cli.io.locations.remote.providers import Provider, missing_extra

if TYPE_CHECKING:
    from pipeline_cli.io.locations.remote.web import Web

# From this many files of one folder, a listing is cheaper than a request for each.
_WORTH_LISTING = 4


class Listings:
    """The statuses and folder listings of remote addresses, with one client for each bucket or server."""

    def __init__(self) -> None:
        # None for what does not exist.
        self.known: dict[str, Status | None] = {}
        self._children: dict[str, dict[str, bool]] = {}
        self._providers: dict[str, Provider] = {}
        self._web: Web | None = None
        self._lock, self._unlistable = threading.Lock(), set[str]()

    def provider(self, address: str) -> Provider | Web:
        if is_web(address):
            return self.web(address)
        with self._lock:
            if (origin := split_origin(address)[0]) not in self._providers:
                self._providers[origin] = Provider(address)
            return self._providers[origin]

    def web(self, address: str) -> Web:
        with self._lock:
            self._web = self._web or _new_web_client(address)
            return self._web

    def spelled(self, address: str) -> str:
        """In the Unicode form that exists. Doubled slashes count as one, unless a key really has them."""
        if has_one_spelling(address):
            return address
        forms = list(spellings(address))
        if not is_web(address):
            forms += [re.sub("(?<=[^:/])/+", "/", form) for form in forms if form.count("//") > 1]
        return next((form for form in forms if self._is_listed(form) or self.status(form)), address)

    def _is_listed(self, address: str) -> bool | None:
        """None if no listing tells."""
        folder, name = _folder_and_name(address)
        if not name or folder not in self._children or is_versioned(address):
            return None
        return name in self._children[folder]

    def status(self, address: str) -> Status | None:
        if address not in self.known:
            found = None
            # An index page need not show every file.
            if is_web(address) or self._is_listed(address) is not False:
                with contextlib.suppress(FileNotFoundError):
                    found = self.provider(address).status(address)
            self.known.setdefault(address, found)
        return self.known[address]

    def is_folder(self, address: str) -> bool | None:
        """None if nothing is there."""
        if self._is_listed(address):
            folder, name = _folder_and_name(address)
            return self._children[folder][name]
        status = self.status(self.spelled(address))
        return status.is_folder if status else None

    def list_folders_of(self, files: Iterable[str]) -> None:
        wanted = Counter(parent(it) for it in files if not (it in self.known or is_web(it) or is_versioned(it)))
        list(in_parallel(self._try_listing, [folder for folder, count in wanted.items() if count >= _WORTH_LISTING]))

    def _try_listing(self, folder: str) -> None:
        bucket = split_origin(folder)[0]
        if bucket in self._unlistable:
            return
        try:
            self.children(folder)
        except Unreachable as error:
            # One may be allowed to read objects, and not to list them.
            if error.diagnostics[0].code != "access-denied":
                raise
            self._unlistable.add(bucket)

    def children(self, folder: str, *, deep: bool = False) -> dict[str, bool]:
        """Whether each is a folder, by its name. With `deep`, all that lies below will be asked for too."""
        if folder not in self._children:
            self._list(folder, deep)
        if deep:
            below = [f"{folder}/{name}" for name, is_folder in self._children[folder].items() if is_folder]
            list(in_parallel(lambda inner: self._list(inner, deep), [it for it in below if it not in self._children]))
        return self._children[folder]

    def _list(self, folder: str, deep: bool) -> None:
        found: dict[str, dict[str, bool]] = {folder: {}}
        with contextlib.suppress(FileNotFoundError):
            for path, status in self.provider(folder).entries(folder, deep=deep).items():
                if not path:
                    continue
                *folders, name = key_parts(path)
                inside = folder
                for inner in folders:
                    found[inside][inner] = True
                    inside += f"/{inner}"
                    found.setdefault(inside, {})
                    self.known[inside] = FOLDER
                # A bucket may hold an empty object under the name of a folder.
                is_folder = found[inside].setdefault(name, status is FOLDER)
                if status and not is_folder:
                    self.known.setdefault(f"{inside}/{name}", status)
        self._children.update(found)


def has_one_spelling(address: str) -> bool:
    return address.isascii() and address.count("//") == 1


def _folder_and_name(address: str) -> tuple[str, str]:
    folder = parent(address)
    return folder, address[len(folder) + 1 :]


def _new_web_client(address: str) -> Web:
    try:
        from pipeline_cli.io.locations.remote.web import Web
    except ImportError as error:
        raise missing_extra(address, error) from None
    return Web()
