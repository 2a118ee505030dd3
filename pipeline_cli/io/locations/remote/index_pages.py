"""The page with which a web server lists a folder."""

from __future__ import annotations

import contextlib
import re
from html.parser import HTMLParser
from urllib.parse import unquote

from yarl import URL


class _Links(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.targets: list[str] = []
        self.base: str | None = None

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if not (target := dict(attrs).get("href")):
            return
        if tag == "a":
            self.targets.append(target.strip())
        elif tag == "base" and self.base is None:
            self.base = target.strip()


def linked_children(page: str, url: URL) -> dict[str, bool]:
    """The names that a page links to right below its own address, and whether each is a folder."""
    links, found = _Links(), {}
    links.feed(page)
    links.close()
    folder = unquote(url.raw_path, errors="surrogateescape")
    for link in links.targets:
        # A link that is no address leads to no file.
        with contextlib.suppress(ValueError):
            target = url.join(URL(links.base or "")).join(URL(link))
            path = unquote(target.raw_path, errors="surrogateescape")
            name = path.removeprefix(folder)
            if target.host == url.host and path.startswith(folder) and re.fullmatch(r"[^/]+/?", name):
                found[name.rstrip("/")] = name.endswith("/")
    return found
