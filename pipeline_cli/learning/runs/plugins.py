"""The installed plugins that a run needs: finding them when it is trained, and checking them when it is opened."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path

from pipeline_cli.compiler.spec.document import Document
from pipeline_cli.compiler.spec.models import registered_models
from pipeline_cli.core.diagnostics import notices, refusal
from pipeline_cli.core.options import Options
from pipeline_cli.core.registry import failed_plugins, plugin_of, plugins
from pipeline_cli.learning.learner import learner_for, registered_learners
from pipeline_cli.learning.supervision.supervision import Supervision
from pipeline_cli.learning.tasks.base import registered_tasks
from pipeline_cli.sources.base import registered_sources
from pipeline_cli.steps.base import registered_steps
from pipeline_cli.steps.decode import Decode
from pipeline_cli.steps.formats.base import registered_formats

# What a run can take from a plugin.
_POINTS = (
    registered_sources, registered_steps, registered_formats, registered_tasks, registered_models, registered_learners
)  # fmt: skip


def needed_plugins(document: Document, supervision: Supervision) -> dict[str, str | None]:
    """Their versions, by the names of their distributions."""
    added = [listed.step for listed in supervision.preparation]
    used = [*_all_options([document, added]), *supervision.tasks, learner_for(document)]
    return {str(plugin.distribution): plugin.version for plugin in filter(None, map(plugin_of, used))}


def _all_options(value: object) -> Iterator[Options]:
    """The sources, steps, formats and models in a part of a spec, however deep."""
    if isinstance(value, Decode):
        yield value.file_format
    if isinstance(value, Options):
        yield value
        value = list(vars(value).values())
    if isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _all_options(item)


def require_plugins(needed: Mapping[str, str | None], folder: Path) -> None:
    """Raises PipeError if one is not installed, or cannot be loaded."""
    for name, version in needed.items():
        if not any(plugin.distribution == name for plugin in plugins()):
            message = f"this run needs the plugin {name}, which is not installed"
            raise refusal("missing-library", message, folder, hint=f"Install it: pip install {name}=={version}")
        loaded = (plugin_of(item) for point in _POINTS for item in point)
        if not any(plugin and plugin.distribution == name for plugin in loaded):
            message = f"this run needs the plugin {name}, which is installed but does not work"
            hint = " ".join([*failed_plugins(), f"The run was trained with version {version}."])
            raise refusal("missing-library", message, folder, hint=hint)


def warn_of_other_versions(needed: Mapping[str, str | None]) -> None:
    for plugin in plugins():
        if (version := needed.get(plugin.distribution or "", plugin.version)) != plugin.version:
            message = "warning: this run was trained with version %s of the plugin %s, and %s is installed."
            notices.warning(message, version, plugin.distribution, plugin.version)
