"""Opens a finished run where it lies."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from pipeline_cli.io.locations.remote.mirrors import mirrored
from pipeline_cli.learning.runs.run_folder import RunFolder
from pipeline_cli.learning.runs.trained import TrainedRun


@contextlib.contextmanager
def opened_run(address: str, overrides: Sequence[str], *, trust_code: bool = False) -> Iterator[TrainedRun]:
    """Raises PipeError for a run whose code is not this user's, unless it is to be trusted."""
    with mirrored(address, writes=False) as mirror:
        folder = RunFolder.of(mirror, with_checkpoint=False)
        if not trust_code:
            folder.refuse_foreign_code()
        yield TrainedRun(folder.path, overrides)
