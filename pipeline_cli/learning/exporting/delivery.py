"""Puts exported files in their place, on a disk or in a bucket."""

from __future__ import annotations

import contextlib
import filecmp
import shutil
from collections.abc import Mapping
from pathlib import Path

from pipeline_cli.core.diagnostics import refusal
from pipeline_cli.io.atomic_writes import replacing
from pipeline_cli.io.locations.access import exists
from pipeline_cli.io.locations.addresses import absolute
from pipeline_cli.io.locations.mirrors import mirrored


def refuse_if_taken(address: str) -> None:
    if exists(absolute(address)):
        raise refusal("file-exists", "this already exists", address, hint="Choose another --output.")


def deliver(files: Mapping[str, Path], *, replaces: bool) -> None:
    """By address, in this order. Two formats may share a folder, and so the files that are the same for both."""
    if not replaces:
        for address, file in files.items():
            with mirrored(address, writes=False) as there:
                there.fetch()
                if not (there.path.is_file() and filecmp.cmp(there.path, file, shallow=False)):
                    refuse_if_taken(address)
    # None takes its place until all are written, so that a failure leaves an earlier export whole.
    with contextlib.ExitStack() as finishing:
        # The stack finishes them in the opposite order.
        for address, file in reversed(list(files.items())):
            there = finishing.enter_context(mirrored(address, writes=True))
            there.fetch()
            shutil.copyfile(file, finishing.enter_context(replacing(there.path)))
