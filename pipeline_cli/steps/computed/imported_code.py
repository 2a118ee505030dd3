"""The state of all the code that a user's function can reach, so that the store never outlives a change to it."""

from __future__ import annotations

import functools
import importlib.util
import os
import sys
from collections.abc import Iterator
from importlib.machinery import all_suffixes
from pathlib import Path

from pipeline_cli.core.options import GivenFunction
from pipeline_cli.core.registry import plugin_of
from pipeline_cli.io.store.fingerprints import digest
from pipeline_cli.steps.computed.user_code import code_files, code_fingerprint, imported_names

# The store's key has the versions of these, and TensorFlow alone has thousands of files to look at.
_KNOWN_BY_VERSION = frozenset({"PIL", "cv2", "numpy", "pipeline_cli", "tensorflow"})
_MODULE_SUFFIXES = tuple(suffix for suffix in all_suffixes() if suffix != ".pyc")

# By package, its state when this process first looked. An edit made since may not have been imported.
_first_states: dict[str, str] = {}


def import_state(function: str, folder: str | None) -> str:
    """A key for the function's modules beside the spec, and for every installed package that they lead to."""
    beside = code_files(function, folder)
    own = _package_of(function.partition(":")[0])
    pending = [name for file in beside.values() for name in imported_names(file)] if beside else [own]
    states: dict[str, tuple[str, str]] = {}
    while pending:
        package = _package_of(pending.pop())
        if package in states or package in _KNOWN_BY_VERSION or package in sys.stdlib_module_names:
            continue
        if code_files(package, folder):
            continue
        files = _module_files(package)
        state = digest([_stamp(file) for file in files])
        states[package] = _first_states.setdefault(package, state), state
        # Following the imports of other people's libraries would end in reading all that is installed.
        if package == own or not any("-packages" in file for file in files):
            pending += [name for file in files if file.endswith(".py") for name in _imports(_stamp(file))]
    return digest(code_fingerprint(function, folder), sorted(states.items()))


def function_state(function: str, folder: str | None) -> object:
    """The same, also for a function that a program has given as an object."""
    return function.token if isinstance(function, GivenFunction) else import_state(function, folder)


def plugin_state(item: object) -> tuple[str | None, str] | None:
    """A key for the version and the code of the installed plugin that has this step. None for a built-in one."""
    plugin = plugin_of(item)
    return (plugin.version, import_state(plugin.module, None)) if plugin else None


def installed_code_fingerprint(function: str, folder: str | None) -> str | None:
    """A hash of the modules that an installed function imports from its own package, the same on any machine."""
    locations = [] if code_files(function, folder) else _locations(_package_of(function.partition(":")[0]))
    files = [file for location in locations for file in code_files(function, os.path.dirname(location)).values()]
    return digest([file.read_bytes() for file in files]) if files else None


def _package_of(module: str) -> str:
    return module.partition(".")[0]


def _locations(package: str) -> list[str]:
    """The folders of a top-level package, or the file of a lone module, found without importing it."""
    try:
        found = importlib.util.find_spec(package)
    except (ImportError, ValueError):
        return []
    if found is None:
        return []
    return list(found.submodule_search_locations or ([found.origin] if found.origin and found.has_location else []))


def _module_files(package: str) -> list[str]:
    return sorted(file for location in _locations(package) for file in _files_at(location))


def _files_at(location: str) -> Iterator[str]:
    if os.path.isfile(location):
        yield location
    for folder, subfolders, names in os.walk(location):
        subfolders[:] = [name for name in subfolders if name.isidentifier() and name != "__pycache__"]
        files = (os.path.join(folder, name) for name in names if name.endswith(_MODULE_SUFFIXES))
        yield from filter(os.path.isfile, files)


def _stamp(file: str) -> tuple[str, int, int, int]:
    status = os.stat(file)
    return file, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@functools.cache
def _imports(stamp: tuple[str, int, int, int]) -> list[str]:
    return imported_names(Path(stamp[0]))
