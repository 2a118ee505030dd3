"""Gives a source's files names that stay the same when its folders move."""

from __future__ import annotations

import os
from collections.abc import Iterable

from pipeline_cli.core.accents import composed
from pipeline_cli.io.locations.addresses import relative


class Roots:
    """The folders that a source starts from."""

    def __init__(self, folders: Iterable[str]) -> None:
        self._folders = [composed(folder).rstrip("/") + "/" for folder in dict.fromkeys(folders)]
        self._by_depth = sorted(self._folders, key=len)
        outermost = [
            folder
            for folder in self._by_depth
            if not any(folder != other and folder.startswith(other) for other in self._folders)
        ]
        self._titles = {folder: _title(folder, outermost) for folder in outermost}

    def below(self, path: str) -> str:
        """The path from the nearest root. Files under two roots may have the same one."""
        path = composed(path)
        root = next((folder for folder in reversed(self._by_depth) if path.startswith(folder)), None)
        return path[len(root) :] if root else self._outside(path)

    def name(self, path: str) -> str:
        """The path with as much of its root as tells that from the other roots, so it is the file's alone."""
        path = composed(path)
        root = next((folder for folder in self._titles if path.startswith(folder)), None)
        return self._titles[root] + path[len(root) :] if root else f"{os.pardir}/{self._outside(path)}"

    def _outside(self, path: str) -> str:
        """The way from the first root, without its steps up, whose number depends on where the source lies."""
        way = relative(path, self._folders[0].rstrip("/")) if self._folders else path
        return "/".join(part for part in way.split("/") if part not in ("", os.pardir))


def _title(folder: str, folders: list[str]) -> str:
    """The shortest ending of the folder's path that no other has."""
    parts = folder.split("/")
    endings = ("/".join(parts[-length:]) for length in range(1, len(parts) + 1))
    others = [other for other in folders if other != folder]
    return next(ending for ending in endings if not any(other.endswith(f"/{ending}") for other in others)).lstrip("/")
