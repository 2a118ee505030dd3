"""Opens a finished run where it lies."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from pipeline_cli.locations.remote.mirrors import mirrored
from pipeline_cli.training.runs.trained import TrainedRun
from pipeline_cli.versions.run_folder import RunFolder


@contextlib.contextmanager
def opened_run(address: str, overrides: Sequence[str]) -> Iterator[TrainedRun]:
    with mirrored(address, writes=False) as mirror:
        yield TrainedRun(RunFolder.of(mirror, with_checkpoint=False).path, overrides)
