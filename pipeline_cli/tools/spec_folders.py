"""Checks the specs among many YAML files, where some belong to other tools and some are only bases for `extends`."""

from __future__ import annotations

import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator

from pipeline_cli.compiler.spec.compose import base_of, section_place
from pipeline_cli.compiler.spec.recognition import is_spec, is_yaml
from pipeline_cli.core.diagnostics import Diagnostic
from pipeline_cli.sources.finding.globbing import is_clutter

# How many folders are searched for the specs that extend a file. It bounds the wait in a home folder.
_FOLDERS_SEARCHED = 5000


class Collection:
    """The YAML files that one `pipe validate` is given, which may extend each other."""

    def __init__(self, files: Iterable[str], validate: Callable[[str], list[Diagnostic]]) -> None:
        self._files = list(files)
        self._validate = functools.cache(validate)
        self._children = _by_base(self._files)

    def has_spec(self, path: str, *, search: bool) -> bool:
        """With `search`, a file also counts if a spec outside the collection extends it."""
        if is_spec(path) or os.path.realpath(path) in self._children:
            return True
        return search and os.path.realpath(path) in self._all_children

    def check(self, path: str) -> list[Diagnostic]:
        """A partial base is checked for what it has, alone and as a part of each spec that extends it."""
        found, real = self._validate(path), os.path.realpath(path)
        if not (completing := self._completing_specs(path)):
            return found
        inherited = [
            it for spec in completing for it in self._validate(spec) if os.path.realpath(it.file or "") == real
        ]
        return [diagnostic for diagnostic in (*found, *inherited) if not _is_incomplete(diagnostic)]

    def _completing_specs(self, path: str) -> list[str]:
        """If the file is partial, the specs that go on to complete it."""
        if not any(map(_is_incomplete, self._validate(path))):
            return []
        real = os.path.realpath(path)
        children = self._children.get(real) or self._all_children.get(real, [])
        return [spec for child in children for spec in (child, *self._completing_specs(child))]

    @functools.cached_property
    def _all_children(self) -> dict[str, list[str]]:
        """A commit may change a base alone, so the specs that extend it are sought around it."""
        folders = dict.fromkeys([*(os.path.dirname(os.path.abspath(file)) for file in self._files), os.getcwd()])
        return _by_base(dict.fromkeys(file for folder in folders for file in _yaml_below(folder)))


def _is_incomplete(diagnostic: Diagnostic) -> bool:
    """Whether a spec that extends the file could mend this by adding keys, such as the rest of the fractions."""
    if diagnostic.code == "invalid-value" and diagnostic.file:
        return (diagnostic.line, diagnostic.column) == section_place(diagnostic.file, "split")
    return diagnostic.code == "missing-key"


def _by_base(files: Iterable[str]) -> dict[str, list[str]]:
    children: dict[str, list[str]] = {}
    for file in files:
        if (base := base_of(file)) and is_spec(file):
            children.setdefault(os.path.realpath(base), []).append(file)
    return children


def _yaml_below(top: str) -> Iterator[str]:
    for folder, folders, names in itertools.islice(os.walk(top), _FOLDERS_SEARCHED):
        is_environment = "pyvenv.cfg" in names or os.path.basename(folder) == "node_modules"
        folders[:] = [] if is_environment else sorted(name for name in folders if not is_clutter(name))
        yield from filter(is_yaml, (os.path.join(folder, name) for name in sorted(names)))
