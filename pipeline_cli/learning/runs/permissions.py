"""Keeps a run's folder from everyone who cannot read its data. It holds categories, sample records and a model."""

from __future__ import annotations

import contextlib
import functools
import os
import stat
from collections.abc import Iterable
from pathlib import Path

from pipeline_cli.compiler.plan.planner import Planner
from pipeline_cli.core.options import GivenFunction
from pipeline_cli.io.locations.addresses import is_remote
from pipeline_cli.learning.runs.provenance import has_given_data
from pipeline_cli.learning.snapshots.opened_files import opened_files
from pipeline_cli.learning.snapshots.settings import code_users

_GROUP_AND_OTHERS = stat.S_IRWXG | stat.S_IRWXO


def keep_as_private_as_data(folder: Path, planner: Planner) -> None:
    """Takes from the folder, and from all in it, the permissions of those who cannot read the spec or its data."""
    data = [*planner.table.inputs, *planner.spec.document.source.databases(), *opened_files(planner)]
    document = planner.spec.document
    # Only its owner can read a program's memory, from which a given function takes values too.
    is_from_memory = has_given_data(document) or any(
        isinstance(it.function, GivenFunction) for it in code_users(document)
    )
    denied = _GROUP_AND_OTHERS if is_from_memory else _denied_bits([planner.spec.path, *data], folder)
    for path in [folder, *folder.rglob("*")] if denied else ():
        # Some file systems have no modes, and in a shared search a file may be another user's, or gone.
        with contextlib.suppress(OSError):
            path.chmod(stat.S_IMODE(path.stat().st_mode) & ~denied)


def _denied_bits(files: Iterable[str], folder: Path) -> int:
    """The mode bits of the folder's group and of others, if any of the files is closed to them."""
    group, shared_parents = folder.stat().st_gid, set(folder.resolve().parents)

    def denied_by(path: str | Path, group_bit: int, others_bit: int) -> int:
        try:
            status = os.stat(path)
        except OSError:
            # It is missing, or it is a member of an archive, which is then among its parents.
            return 0
        if stat.S_ISREG(status.st_mode):
            group_bit, others_bit = stat.S_IRGRP, stat.S_IROTH
        is_open_to_group = status.st_mode & (group_bit if status.st_gid == group else others_bit)
        return (0 if is_open_to_group else stat.S_IRWXG) | (0 if status.st_mode & others_bit else stat.S_IRWXO)

    @functools.cache
    def denied_by_parents(parent: str) -> int:
        real, denied = Path(parent).resolve(), 0
        # A folder above both the data and the run closes both alike.
        for path in {real, *real.parents} - shared_parents:
            denied |= denied_by(path, stat.S_IXGRP, stat.S_IXOTH)
        return denied

    denied = 0
    for file in files:
        if is_remote(file) or denied == _GROUP_AND_OTHERS:
            # Nothing here can tell who else has the credentials of a bucket or a server.
            return _GROUP_AND_OTHERS
        real = os.path.realpath(file) if os.path.islink(file) else file
        denied |= denied_by(real, stat.S_IRGRP, stat.S_IROTH) | denied_by_parents(os.path.dirname(real))
    return denied
