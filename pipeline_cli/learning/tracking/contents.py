"""Decides what of a run may leave the machine for MLflow, and puts it in the form that MLflow takes."""

from __future__ import annotations

import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pipeline_cli.compiler.spec.loading import resolved, to_yaml
from pipeline_cli.core.redaction import redacted, with_variables_as_written
from pipeline_cli.core.safe_text import strict_json
from pipeline_cli.core.variables import Reference
from pipeline_cli.learning.runs.run_folder import RunFolder
from pipeline_cli.learning.scoring.intervals import INTERVALS
from pipeline_cli.learning.snapshots.settings import setting_text
from pipeline_cli.sources.base import registered_sources

# Sent as they are, with the model. Only files that are known to hold no record are listed. The report and
# mistakes.json show some, the lock and the profile have their values, data.json has the names of their files, and code
# may hold a key.
_PLAIN_FILES = ("fitted.json", "metrics.json", "history.csv")
# MLflow's limits, in characters.
_LONGEST_NAME = 250
_LONGEST_VALUE = 6000


def as_params(settings: Mapping[str, Any]) -> dict[str, str]:
    """From values by the keys of `--set`."""
    return {
        _as_name(key): setting_text(_shareable(value, in_source=key.startswith("source.")))[:_LONGEST_VALUE]
        for key, value in settings.items()
    }


def as_metrics(figures: Mapping[str, Any], prefix: str = "") -> dict[str, float]:
    """The numbers among them. Those of an inner mapping get its name before theirs, as in test/loss."""
    found: dict[str, float] = {}
    for name, value in figures.items():
        if isinstance(value, Mapping):
            found |= as_metrics(value, f"{prefix}{name}/")
        elif isinstance(value, int | float):
            found[_as_name(prefix + name)] = value
    return found


def _as_name(text: str) -> str:
    """MLflow takes few signs, and nothing that would be an odd path. A target's name may hold anything."""
    parts = re.sub(r"[^\w./ -]", "_", text)[:_LONGEST_NAME].split("/")
    return "/".join(part if part.strip(". ") else "_" for part in parts)


def copy_files(folder: RunFolder, to: Path) -> None:
    """Those that a finished run needs to predict, and its scores."""
    for path in (folder.model, *(folder.path / name for name in _PLAIN_FILES)):
        shutil.copyfile(path, to / path.name)
    if (folder.path / INTERVALS).exists():
        shutil.copyfile(folder.path / INTERVALS, to / INTERVALS)
    # The checks of the variables' values would help someone to guess those.
    facts = {key: value for key, value in folder.read("run.json").items() if key != "variables"}
    (to / "run.json").write_text(strict_json(facts), "utf-8")
    spec = resolved(folder.saved_spec().document)
    shareable = {key: _shareable(value, in_source=key == "source") for key, value in spec.items()}
    if shareable == spec:
        shutil.copyfile(folder.path / "spec.yaml", to / "spec.yaml")
    else:
        (to / "spec.yaml").write_text(to_yaml(shareable), "utf-8")


def _shareable(value: Any, *, in_source: bool) -> Any:
    """Without inline records, signatures and passwords. In a source, any variable may be a key, and so stays a name."""
    if isinstance(value, list):
        return [_shareable(item, in_source=in_source) for item in value]
    if isinstance(value, dict):
        source = registered_sources.by_name.get(str(value.get("type"))) if in_source else None
        records = source.data_options if source else ()
        return {key: _shareable(item, in_source=in_source) for key, item in value.items() if key not in records}
    if not isinstance(value, str) or isinstance(value, Reference):
        return value
    if not in_source or (written := with_variables_as_written(value)) == value:
        return redacted(value)
    reference = Reference(redacted(written))
    reference.is_quoted = True
    return reference
