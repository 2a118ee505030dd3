"""The registry: where pipe finds its steps, sources, rules and all else that a plugin can add.

A plugin is a module or a package. For each extension point that it adds to, it has a list that is named after the
point in capitals, such as `STEPS`. The list is in the plugin's own module, or in a submodule named after the point,
such as `steps`. A submodule is imported only once its point is asked for, so `validate` never loads what only
training needs.

pipe's own parts are found in the same way as a stranger's, which names its module under the entry point
`pipeline_cli.plugins`.
"""

from __future__ import annotations

import functools
import importlib
import importlib.util
import inspect
import pkgutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib import metadata
from typing import Any, Generic, TypeVar

from pipeline_cli.core.diagnostics import notices

ENTRY_POINT = "pipeline_cli.plugins"
# The packages that add what suits any kind of data.
_GENERAL = ("steps.built_in", "sources.built_in", "compiler", "learning", "adapters.tensorflow", "tools")
# Each package in these folders is a plugin, so one can be added or deleted whole.
_FOLDERS_OF_PLUGINS = ("learning.learners", "modalities")

Item = TypeVar("Item")


@dataclass(frozen=True)
class Plugin:
    """A module that adds to pipe. A built-in one has no `distribution`."""

    module: str
    distribution: str | None = None
    version: str | None = None


# By installed plugin, why it cannot be used.
_failures: dict[Plugin, str] = {}


@functools.cache
def plugins() -> tuple[Plugin, ...]:
    """The built-in ones, and then those that are installed. None is imported."""
    modules = [f"pipeline_cli.{name}" for name in _GENERAL]
    for folder in _FOLDERS_OF_PLUGINS:
        package = importlib.import_module(f"pipeline_cli.{folder}")
        modules += [
            found.name for found in pkgutil.iter_modules(package.__path__, f"{package.__name__}.") if found.ispkg
        ]
    entries = sorted(metadata.entry_points(group=ENTRY_POINT), key=lambda entry: entry.name)
    installed = [Plugin(entry.module, entry.dist.name, entry.dist.version) for entry in entries if entry.dist]
    return (*map(Plugin, modules), *installed)


def plugin_of(item: Any) -> Plugin | None:
    """The installed plugin that has this class or function, or this object's class. None for a built-in one."""
    module = f"{item.__module__}."
    packages = ((plugin, f"{plugin.module.partition('.')[0]}.") for plugin in plugins() if plugin.distribution)
    return next((plugin for plugin, package in packages if module.startswith(package)), None)


def failed_plugins() -> list[str]:
    """A sentence for each plugin that could not be loaded so far, to add to an error about an unknown name."""
    return [f"The plugin {plugin.distribution} cannot be loaded: {cause}." for plugin, cause in _failures.items()]


class ExtensionPoint(Generic[Item]):
    """One sort of thing that plugins add. It is declared beside their base class, as `registered_steps` is.

    `name_of` gives the name by which a spec or a caller asks for an item. No two may share one.
    """

    def __init__(self, name: str, name_of: Callable[[Item], object] = id) -> None:
        self._name, self._name_of = name, name_of

    @functools.cached_property
    def by_name(self) -> dict[Any, Item]:
        """Every item, in the order of the plugins and of their lists."""
        found: dict[Any, Item] = {}
        for plugin in plugins():
            try:
                added = {self._checked_name(item): item for item in self._list_of(plugin)}
                if taken := added.keys() & found.keys():
                    raise ValueError(f"'{taken.pop()}' is already among the {self._name}")
                found |= added
            except (Exception, SystemExit) as error:
                if not plugin.distribution:
                    raise
                # A stranger's fault stops only the specs that use that plugin.
                _failures[plugin] = f"{type(error).__name__}: {error}"
                notices.warning("warning: %s", failed_plugins()[-1])
        return found

    def __iter__(self) -> Iterator[Item]:
        return iter(self.by_name.values())

    def _list_of(self, plugin: Plugin) -> list[Item]:
        if plugin in _failures:
            return []
        module, list_name = importlib.import_module(plugin.module), self._name.upper()
        submodule = f"{plugin.module}.{self._name}"
        if not hasattr(module, list_name) and hasattr(module, "__path__") and importlib.util.find_spec(submodule):
            module = importlib.import_module(submodule)
        items = getattr(module, list_name, ())
        if not isinstance(items, list | tuple):
            raise TypeError(f"{list_name} should be a list")
        return list(items)

    def _checked_name(self, item: Item) -> object:
        title = getattr(item, "__name__", repr(item))
        if inspect.isabstract(item):
            raise TypeError(f"{title} lacks the method {', '.join(sorted(item.__abstractmethods__))}")  # type: ignore[attr-defined]
        try:
            return self._name_of(item)
        except (AttributeError, LookupError):
            raise TypeError(f"{title} has no name: give a source `type: Literal[...]`, and all else `name`") from None
