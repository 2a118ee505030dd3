"""Makes sure that the machines of a run have one spec, one data set, the same batches, and one checkpoint."""

from __future__ import annotations

import base64
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pipeline_cli.adapters.tensorflow.cluster.team import Team
from pipeline_cli.compiler.plan.counting import steps_per_epoch
from pipeline_cli.compiler.plan.planner import Planner
from pipeline_cli.core.diagnostics import refusal
from pipeline_cli.io.atomic_writes import replacing
from pipeline_cli.io.store.fingerprints import library_versions
from pipeline_cli.learning.runs.provenance import data_changes
from pipeline_cli.learning.runs.run_folder import RunFolder
from pipeline_cli.learning.snapshots.settings import differing, setting_text, settings

# What each machine may set for itself. Unlike a resumed run, it may not change the device or XLA.
_OWN_KEYS = ("runtime.store", "runtime.service", "runtime.cluster_timeout", "train.tensorboard", "ignore", "tune.")
_LIBRARIES = ("pipeline-cli", "tensorflow", "keras")
_RESUMED_FILES = ("run.json", "spec.yaml", "fitted.json", "checkpoint.npz")
_PIECE_BYTES = 2**20


def check_agreement(team: Team, planner: Planner, data: Mapping[str, Any], devices: int) -> None:
    """The chief raises PipeError, which stops the others."""
    spec = settings(planner.spec.document, with_defaults=True)
    facts = {key: value for key, value in spec.items() if not key.startswith(_OWN_KEYS)}
    facts |= {f"the version of {library}": version for library, version in library_versions(*_LIBRARIES).items()}
    own = {"facts": facts | {"the number of devices": devices}, "data": data, "steps": str(steps_per_epoch(planner))}
    for rank, theirs in enumerate(team.gather(own)):
        if changes := list(_differences(own, theirs)):
            message = f"{team.layout.name(rank)} has another spec or other data than the chief: {'; '.join(changes)}"
            raise refusal("cluster-mismatch", message, planner.spec.path, hint="Give every machine the same.")
    team.from_chief()


def _differences(own: Mapping[str, Any], theirs: Mapping[str, Any]) -> Iterator[str]:
    keys, changes = differing(own["facts"], theirs["facts"]), list(data_changes(own["data"], theirs["data"]))
    for key in keys:
        yield f"{key} is {setting_text(theirs['facts'].get(key))}, not {setting_text(own['facts'].get(key))}"
    yield from changes
    if own["steps"] != theirs["steps"] and not (keys or changes):
        yield f"an epoch has {theirs['steps']} steps, not {own['steps']}, as when only one has run `pipe audit`"


def check_batch(team: Team, checksum: int | None) -> None:
    """Where steps drop records, each machine cuts the batches by itself. The checksum is None at a pass's end."""
    for rank, theirs in enumerate(team.gather(checksum)):
        if theirs != checksum:
            message = f"{team.layout.name(rank)} has left out other records than the chief, so their batches differ"
            hint = "Look for records that only one of them skipped, and for a function that is random or unreliable."
            raise refusal("cluster-mismatch", message, hint=hint)
    team.from_chief()


def share_checkpoint(team: Team, folder: RunFolder) -> None:
    """Copies what a resumed run needs from the chief's folder to the others', so they need no shared disk."""
    if not team.from_chief(folder.checkpoint.exists()):
        return
    _share(team, folder, _RESUMED_FILES)


def share_run(team: Team, folder: RunFolder) -> None:
    """Copies the chief's finished run to the others' folders, so that each can predict with it."""
    files = (path for path in folder.path.rglob("*") if path.is_file() and path != folder.checkpoint)
    _share(team, folder, team.from_chief([path.relative_to(folder.path).as_posix() for path in files]))


def _share(team: Team, folder: RunFolder, names: Sequence[str]) -> None:
    transfer = _send if team.is_chief else _receive
    for name in names:
        transfer(team, folder.path / name)


def _send(team: Team, path: Path) -> None:
    with open(path, "rb") as file:
        while piece := file.read(_PIECE_BYTES):
            team.from_chief(base64.b64encode(piece).decode())
    # An empty piece ends the file.
    team.from_chief("")


def _receive(team: Team, path: Path) -> None:
    with replacing(path) as temporary, open(temporary, "wb") as file:
        while piece := team.from_chief():
            file.write(base64.b64decode(piece))
