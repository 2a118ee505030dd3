"""The run that `load_run` and `Pipeline.train` give: one that predicts, with its results and its display."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pipeline_cli.io.locations.addresses import absolute, is_remote
from pipeline_cli.learning.predicting import api
from pipeline_cli.tools.displays.run import RunSummary


class Run(api.Run):
    """A finished run. Get one from `load_run` or `Pipeline.train`."""

    def __init__(self, folder: str, overrides: Sequence[str], *, trust_code: bool = False) -> None:
        # The program may change its working folder later.
        address = absolute(folder)
        super().__init__(address, overrides, trust_code=trust_code)
        # Where it is: a path, or the address of one in a bucket.
        self.folder: Path | str = address if is_remote(address) else Path(address)
        # What `pipe run --format json` prints. It is read now, since the folder may be trained further.
        files = self._predictor.folder
        has_metrics = (files.path / "metrics.json").exists()
        self.metrics: dict[str, Any] = files.read("metrics.json") if has_metrics else {"history": []}

    @functools.cached_property
    def _summary(self) -> RunSummary:
        return RunSummary(str(self.folder), self._predictor.run, self.metrics)

    def __repr__(self) -> str:
        return self._summary.text()

    def _repr_html_(self) -> str:
        return self._summary.html()
