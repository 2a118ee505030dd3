"""Upgrades the run folders and searches that earlier releases wrote, as they are opened.

| Run folder | Has |
|---|---|
| 1 | One target, at the top of run.json |
| 2 | `targets` |
| 3 | Other defaults in its spec, and `earlier_defaults` if it was begun as 1 or 2 |
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from pipeline_cli.compiler.spec.loading import Spec
from pipeline_cli.core.diagnostics import refusal
from pipeline_cli.core.options import Options
from pipeline_cli.learning.tasks.base import Target
from pipeline_cli.steps.base import Step

FORMAT_VERSION = 3
# What run.json has gained, with the values that stand for their absence.
_ADDED_KEYS: dict[str, Any] = {"weight": None, "backbone": None, "folds": None, "plugins": {}}
_REMOVED_KEYS = ("target", "task", "class_counts", "target_mean", "target_deviation")
# The values that bring back what versions 1 and 2 did by default. A source or step gets those options that it has.
_OF_SOURCES = {
    "pool_splits": True,
    "declared_size": "ignore",
    "image_sets": "none",
    "as_csv": True,
    "plain_files": True,
    "escape": "none",
    "header_rows": 1,
}
_OF_STEPS: dict[str, dict[str, Any]] = {
    "fill": {"strategy": "median"},
    "resize": {"antialias": False},
    "random_resized_crop": {"antialias": False},
}
_OF_DECODE: dict[str, dict[str, Any]] = {
    "image": {"background": "none"},
    "mask": {"snap": False},
    "audio": {"downmix": "mean"},
}
_FORMER_WARNINGS = ("splits-as-classes", "stale-files")


def upgrade(facts: dict[str, Any], folder: Path) -> dict[str, Any]:
    """The content of a run.json of any version, as the newest has it. Raises PipeError for a later version.

    Nothing is written, since the folder may be read-only, or another's.
    """
    version: Any = facts.get("format_version")
    if version not in range(1, FORMAT_VERSION + 1):
        message = f"this run has format version {version}, and this pipe reads up to {FORMAT_VERSION}"
        raise refusal("bad-run", message, folder, hint="Upgrade pipe.")
    added = _ADDED_KEYS | {"earlier_defaults": version < 3}
    if version < 2:
        target = Target(facts["classes"], facts["target_mean"], facts["target_deviation"], facts.get("class_counts"))
        added["targets"] = [{"field": facts["target"], "task": facts["task"], "goal": vars(target)}]
    kept = {key: value for key, value in facts.items() if key not in _REMOVED_KEYS}
    return kept | {key: value for key, value in added.items() if key not in kept} | {"format_version": FORMAT_VERSION}


def with_earlier_defaults(spec: Spec) -> Spec:
    """The spec as versions 1 and 2 read it: each option that it leaves open has the value that it had then."""
    if any(found.severity == "error" for found in spec.diagnostics):
        return spec
    written, document = spec.tree.data(), spec.document
    steps = [_step(*pair) for pair in zip(document.transforms, written.get("transforms") or (), strict=True)]
    ignored = [code for code in document.ignore if code not in _FORMER_WARNINGS]
    changes = {"source": _source(document.source), "transforms": steps, "ignore": ignored}
    return replace(spec, document=document.model_copy(update=changes))


def without_earlier_defaults(settings: Mapping[str, Any]) -> dict[str, Any]:
    """A run's spec spells out the defaults of its time, which were no settings of its own."""
    defaults = [(f"{step}.{name}", value) for step, options in _OF_STEPS.items() for name, value in options.items()]
    return {key: value for key, value in settings.items() if (".".join(key.split(".")[-2:]), value) not in defaults}


def _source(source: Options) -> Options:
    changes: dict[str, Any] = {name: value for name, value in _OF_SOURCES.items() if getattr(source, name, 0) is None}
    if parts := getattr(source, "sources", None):
        changes["sources"] = list(map(_source, parts))
    return source.model_copy(update=changes)


def _step(step: Step, written: Any) -> Step:
    options = written[step.name] if isinstance(written, dict) else None
    given = options if isinstance(options, dict) else {}
    earlier = _OF_DECODE.get(getattr(step, "format", ""), {}) if step.name == "decode" else _OF_STEPS.get(step.name, {})
    changes = {name: it for name, it in earlier.items() if given.get(name) is None and name in type(step).model_fields}
    if given.get("background") not in (None, "none"):
        # `fast` had no effect beside a background.
        changes["fast"] = False
    return step.model_copy(update=changes)
